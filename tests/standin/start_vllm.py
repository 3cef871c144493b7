"""Starts vLLM's server with one import of vLLM in place of three, which are most of a tiny model's start.

vLLM's own Python runs this file. Its CPU build's `vllm serve` cannot find its own package; the module can.
"""

import multiprocessing
import runpy

from vllm.model_executor.models import registry

if __name__ == "__main__":
    # On a CPU vLLM spawns its engine so as to bind OpenMP's threads, and here there is one thread.
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: forking
    # It inspects a model's class in another process so as not to start CUDA.
    registry._run_in_subprocess = lambda inspect: inspect()
    runpy.run_module("vllm.entrypoints.openai.api_server", run_name="__main__")
