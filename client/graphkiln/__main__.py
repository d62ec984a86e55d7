from graphkiln.cli import main

main()
