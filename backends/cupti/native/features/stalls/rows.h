// The sampler's batches as the spool's rows.
#pragma once

#include <cstring>

#include "features/cubins.h"
#include "sampler.h"
#include "session.h"
#include "tally.h"

namespace gpuprof {

#define SAMPLE_FIELDS(F) \
  F(uint64_t, crc)       \
  F(uint32_t, function)  \
  F(uint32_t, offset) F(uint32_t, correlation) F(uint32_t, reason) F(uint32_t, samples) F(uint32_t, epoch)
GPUPROF_ROW(SampleRow, SAMPLE_FIELDS);

#define SAMPLE_BATCH_FIELDS(F) F(uint64_t, total) F(uint64_t, dropped) F(uint64_t, non_user) F(uint8_t, was_full)
GPUPROF_ROW(SampleBatchRow, SAMPLE_BATCH_FIELDS);

class SampleWriter {
 public:
  SampleWriter(Session& session, Cubins& cubins)
      : names_(session.names),
        cubins_(cubins),
        samples_(session.spool.rows<SampleRow>("cupti.samples")),
        batches_(session.spool.rows<SampleBatchRow>("cupti.sample_batches")),
        keeps_tally_(session.plan.number("print_kernels", 0)) {}

  void write(uint32_t epoch, const Sampler& sampler, const PcBuffer& batch) {
    const CUpti_PCSamplingData& data = batch.data;
    if (!data.totalNumPcs && !data.totalSamples && !data.hardwareBufferFull) return;
    std::map<uint32_t, uint32_t> reason_names;
    for (const auto& [index, name] : sampler.reasons()) reason_names[index] = names_.id(name.c_str());
    const char* function = nullptr;
    uint32_t function_name = Names::kNone;
    for (size_t at = 0; at < std::min(data.totalNumPcs, data.collectNumPcs); ++at) {
      const CUpti_PCSamplingPCData& pc = batch[at];
      if (pc.functionName && std::strcmp(pc.functionName, kEmptyKernel) == 0) continue;
      const uint32_t correlation = PcBuffer::correlation(pc);
      // A serialized sampler goes on naming unloaded code for what is loaded in its place. CRC 0 says so.
      const uint64_t crc = correlation && cubins_.is_gone(pc.cubinCrc) ? 0 : pc.cubinCrc;
      // The name is shared with the trace's records, so it is never freed.
      if (pc.functionName != function) function_name = names_.id(function = pc.functionName);
      for (size_t each = 0; each < pc.stallReasonCount; ++each) {
        const uint32_t reason = pc.stallReason[each].pcSamplingStallReasonIndex, count = pc.stallReason[each].samples;
        if (!count || !reason_names.count(reason)) continue;
        samples_.append(
            SampleRow{crc, function_name, uint32_t(pc.pcOffset), correlation, reason_names[reason], count, epoch});
        if (keeps_tally_) tally.add(correlation, crc ? function : nullptr, sampler.reasons().at(reason), count);
      }
    }
    batches_.append(SampleBatchRow{data.totalSamples, data.droppedSamples, data.nonUsrKernelsTotalSamples,
                                   data.hardwareBufferFull});
  }

  Tally tally;

 private:
  Names& names_;
  Cubins& cubins_;
  Stream &samples_, &batches_;
  const bool keeps_tally_;
};

}  // namespace gpuprof
