# type: ignore
from kernelviz.program.scheduled import ScheduledProgram


def BuiltProgram(algorithm, module, device, rebuild):
    return ScheduledProgram.of(module, algorithm.sizes, device, algorithm=algorithm, rebuild=rebuild)
