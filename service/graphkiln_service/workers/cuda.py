"""The execute worker for a GPU. The driver needs files, ioctls and threads, so there is no seccomp filter here."""

import os
import time
import traceback
from contextlib import closing

from graphkiln_compiler.gpu.running import Run
from graphkiln_compiler.ir.evaluator import KernelFault
from graphkiln_compiler.native import Outcome
from graphkiln_service.cuda import driver
from graphkiln_service.errors import ServiceError
from graphkiln_service.workers import child
from graphkiln_service.workers.execute import Executor, Kernel
from graphkiln_service.workers.frames import Message


class GpuExecutor(Executor):
    def _start(self) -> Message:
        self._modules: dict[int, driver.Module] = {}
        try:
            return {"capability": driver.open_device()}
        except (RuntimeError, MemoryError) as error:
            return {"no_device": f"the driver has no usable device ({error!r})"}

    def _detach(self, key: int) -> None:
        super()._detach(key)
        if module := self._modules.pop(key, None):
            module.close()

    def _call(self, kernel: Kernel, args: list[tuple[int, int]], job: Message, memory: int) -> tuple[Outcome, float]:
        try:
            return Outcome(0, -1, 0, 0), self._run(kernel, args, job["kernel"], memory)
        except KernelFault as fault:
            names = [argument["name"] for argument in kernel.record.manifest["arguments"]]
            position = -1 if fault.array is None else names.index(fault.array)
            return Outcome(fault.fault, position, fault.index, fault.extent), 0
        except MemoryError:
            raise ServiceError("memory-limit", "the GPU has too little free memory for this run") from None
        except driver.DriverError:
            traceback.print_exc()
            os._exit(1)  # the server starts another worker, with a sound context

    def _run(self, kernel: Kernel, args: list[tuple[int, int]], key: int, memory: int) -> float:
        if key not in self._modules:
            self._modules[key] = driver.Module(kernel.record.file("ptx"))
        with closing(Run(kernel.record.manifest, self._modules[key], args, memory)) as run:
            run.upload()
            began = time.perf_counter()
            run.launch()
            driver.synchronize()
            seconds = time.perf_counter() - began
            run.download()
        return seconds


if __name__ == "__main__":
    child.main(GpuExecutor)
