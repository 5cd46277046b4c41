CREATE TABLE StringTable (_id_, value);
INSERT INTO StringTable VALUES
  (1, '_Z4axpyPf'),
  (2, 'Tesla V100'),
  (3, 'solve'),
  (4, 'PLANTED-SECRET');
CREATE TABLE CUPTI_ACTIVITY_KIND_DEVICE (id, name, numMultiprocessors, coreClockRate, computeCapabilityMajor, computeCapabilityMinor);
INSERT INTO CUPTI_ACTIVITY_KIND_DEVICE VALUES
  (0, 2, 80, 1530000, 7, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL (start, "end", deviceId, streamId, name, correlationId, gridX, blockX, registersPerThread);
INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL VALUES
  (1050, 1057, 0, 7, 1, 5, 8, 32, 16);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, "end", deviceId, streamId, copyKind, srcKind, dstKind, bytes);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES
  (1060, 1067, 0, 7, 1, 1, 3, 16);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, "end", processId, threadId, cbid, correlationId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
  (1001, 1002, 42, 43, 211, 5);
CREATE TABLE CUPTI_ACTIVITY_KIND_MARKER (flags, timestamp, id, name, domain, objectId);
INSERT INTO CUPTI_ACTIVITY_KIND_MARKER VALUES
  (2, 1000, 1, 3, 0, x'2a0000002b000000'),
  (4, 1010, 1, 0, 0, x'2a0000002b000000'),
  (1, 1004, 2, 3, 0, x'2a0000002b000000');
