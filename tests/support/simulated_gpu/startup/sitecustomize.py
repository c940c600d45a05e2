from support.simulated_gpu.runtime import install

install()
