CREATE TABLE rocpd_metadata (tag, value);
INSERT INTO rocpd_metadata VALUES
  ('schema_version', '3');
CREATE TABLE rocpd_kernel_dispatch (guid, pid, tid, start, "end", stack_id, dispatch_id, agent_log_index, stream_id, queue_id, scratch_size, name, lds_size, kernel_id, grid_x, workgroup_x);
INSERT INTO rocpd_kernel_dispatch VALUES
  ('g', 7, 7, 1100, 1150, 1, 1, 2, 0, 1, 0, 'gemm', 512, 3, 1024, 256);
CREATE VIEW kernels AS SELECT * FROM rocpd_kernel_dispatch;
CREATE TABLE rocpd_info_kernel_symbol (guid, id, arch_vgpr_count, accum_vgpr_count, sgpr_count);
INSERT INTO rocpd_info_kernel_symbol VALUES
  ('g', 3, 24, 0, 16);
CREATE TABLE counters_collection (guid, pid, dispatch_id, kernel_name, counter_name, value);
INSERT INTO counters_collection VALUES
  ('g', 7, 1, 'gemm', 'SQ_WAVES', 16.0);
CREATE TABLE regions (guid, pid, tid, start, "end", stack_id, category, name, extdata);
INSERT INTO regions VALUES
  ('g', 7, 7, 1010, 1020, 1, 'HIP_RUNTIME_API', 'hipLaunchKernel', '{}'),
  ('g', 7, 7, 1000, 1200, 2, 'MARKER_CORE_RANGE_API', 'roctxThreadRangeA', '{"message": "step"}');
CREATE TABLE samples (guid, pid, tid, timestamp, stack_id, category, name, extdata);
INSERT INTO samples VALUES
  ('g', 7, 7, 1190, 3, 'MARKER_CORE_API', 'roctxMarkA', '{"message": "done"}');
CREATE TABLE memory_copies (guid, pid, tid, start, "end", stack_id, name, stream_id, size, src_agent_log_index, dst_agent_log_index);
INSERT INTO memory_copies VALUES
  ('g', 7, 7, 1030, 1040, 4, 'MEMORY_COPY_HOST_TO_DEVICE', 0, 256, 0, 2);
CREATE TABLE memory_allocations (guid, pid, start, "end", agent_log_index, address, size, queue_id, level, type);
INSERT INTO memory_allocations VALUES
  ('g', 7, 1002, 1003, 2, 4096, 256, 0, 'REAL', 'ALLOC'),
  ('g', 7, 1180, 1181, NULL, 4096, 0, 0, 'REAL', 'FREE');
CREATE TABLE processes (guid, hostname, command, environment);
INSERT INTO processes VALUES
  ('g', 'node7', 'app --token PLANTED-SECRET', '{"TOKEN": "PLANTED-SECRET"}');
CREATE TABLE rocpd_info_agent (guid, type, absolute_index, logical_index, name, product_name, uuid, extdata);
INSERT INTO rocpd_info_agent VALUES
  ('g', 'CPU', 0, 0, 'EPYC', 'EPYC', 0, '{}'),
  ('g', 'GPU', 2, 2, 'gfx942', 'AMD Instinct MI300X', 29857, '{"cu_count": 304, "mem_banks": [{"size_in_bytes": 206141652992}], "note": "PLANTED-SECRET"}');
