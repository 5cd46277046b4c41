CREATE TABLE rocpd_metadata (tag, value);
INSERT INTO rocpd_metadata VALUES
  ('command', 'app --token PLANTED-SECRET');
CREATE TABLE rocpd_string (id, string);
INSERT INTO rocpd_string VALUES
  (1, 'KernelExecution'),
  (2, 'gemm'),
  (3, 'CopyHostToDevice'),
  (4, 'PLANTED-SECRET');
CREATE TABLE rocpd_op (id, gpuId, queueId, start, "end", opType_id, description_id);
INSERT INTO rocpd_op VALUES
  (1, 2, 0, 1100, 1150, 1, 2),
  (2, 2, 0, 1030, 1040, 3, 3);
CREATE TABLE rocpd_api_ops (op_id, api_id);
INSERT INTO rocpd_api_ops VALUES
  (1, 1),
  (2, 2);
CREATE TABLE rocpd_api (id, pid, tid, start, "end", apiName, args);
INSERT INTO rocpd_api VALUES
  (1, 7, 7, 1010, 1020, 'hipExtModuleLaunchKernel', ''),
  (2, 7, 7, 1021, 1041, 'hipMemcpy', ''),
  (3, 7, 7, 1000, 1200, 'UserMarker', 'step'),
  (4, 7, 7, 1002, 1003, 'hipMalloc', 'ptr=0x1000 | size=0x100');
CREATE VIEW api AS SELECT * FROM rocpd_api;
CREATE TABLE rocpd_kernelapi (api_ptr_id, gridX, gridY, gridZ, workgroupX, workgroupY, workgroupZ, groupSegmentSize);
INSERT INTO rocpd_kernelapi VALUES
  (1, 1024, 1, 1, 256, 1, 1, 0);
CREATE TABLE rocpd_copyapi (api_ptr_id, size);
INSERT INTO rocpd_copyapi VALUES
  (2, 256);
