"""From scheduled IR to LLVM IR and object files."""
