def test_run_keeps_only_the_chosen_gpu(machine):
    program = """
        import pretend_cuda
        for device in (0, 1):
            pretend_cuda.use(device)
            pretend_cuda.launch(f"on_{device}")
        # The collector's thread describes the GPUs, before its first delivery.
        import glob
        while not glob.glob(os.environ["GPUPROF_SPOOL"] + "/*/cupti.kernels.*"): time.sleep(0.01)
    """
    profile = machine.record(program, "--device", "1")
    assert profile.kernels["name"].tolist() == ["on_1"]
    assert profile.devices["device"].tolist() == [1]
