CREATE TABLE HIP (BeginNs, EndNs, pid, tid, Name, args, "Index");
INSERT INTO HIP VALUES
  (1010, 1020, 7, 7, 'hipModuleLaunchKernel', '( kernel(gemm) gridDimX(4) gridDimY(1) gridDimZ(1) blockDimX(256) blockDimY(1) blockDimZ(1) sharedMemBytes(0))', 1),
  (1021, 1041, 7, 7, 'hipMemcpy', '( dst(0x1000) src(0x2000) sizeBytes(256) kind(1))', 2),
  (1002, 1003, 7, 7, 'hipMalloc', '( ptr(0x1000) size(256))', 3);
CREATE TABLE OPS (BeginNs, EndNs, "dev-id", "queue-id", Name, pid, "Index");
INSERT INTO OPS VALUES
  (1100, 1150, 2, 0, 'gemm', 7, 1);
CREATE TABLE COPY (BeginNs, EndNs, "dev-id", Name, pid, "Index");
INSERT INTO COPY VALUES
  (1030, 1040, 2, 'CopyHostToDevice', 7, 2);
CREATE TABLE rocTX (BeginNs, EndNs, pid, tid, Name);
INSERT INTO rocTX VALUES
  (1000, 1200, 7, 7, 'step');
