"""Pieces of policies and boards that several tests use."""

import datetime

TODAY = datetime.datetime.now(datetime.UTC).date()
INI = """[System_Config.Doorbell]
core_clock=160e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.02
OffChipFlash_burst_length=128
OnChipFlash_clock_scale=0.25
Dram_clock_scale=0.75
Dram_read_latency=500

[Memory_Mode.Shared]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0

[Memory_Mode.Small]
inherit=Memory_Mode.Shared
arena_cache_size=150000
"""


def waiver(rule="max-cpu-ops", days=100, more="", model="m.tflite"):
    expires = TODAY + datetime.timedelta(days)
    return (
        f'\n[[waivers]]\nmodel = "{model}"\nrule = "{rule}"\nreason = "Soon"\n'
        f"expires = {expires}\n{more}\n"
    )
