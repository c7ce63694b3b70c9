"""The least that can be done to get Vela's figures for ethos-u55-128: one call of its core."""

import os
import sys

from ethosu import regor

with open(os.path.join(os.path.dirname(regor.__file__), "config_files/Arm/vela.ini")) as ini:
    config = (
        "[architecture]\nmacs=128\ncores=1\n[vela]\n"
        "system_config_name=Ethos_U55_High_End_Embedded\nmemory_mode_name=Shared_Sram\n"
    ) + ini.read()
options = f"[scheduler]\noptimize=Performance\narena_size_limit={1 << 32}\n"
with open(sys.argv[1], "rb") as model:
    print(
        regor.compile("EthosU55", model.read(), "TFLITE", config, options).perf_report.totalCycles
    )
