from kernelviz.program.lowered import print_lowered as print_lowered
