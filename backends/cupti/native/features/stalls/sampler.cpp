#include "sampler.h"

#include "features/monitors.h"
#include "system.h"

namespace gpuprof {
namespace {

// CUDA 12.4 added correlationId to the records, and with it changed the step from one to the next.
constexpr uint32_t kFirstVersionWithCorrelation = 22;
// About 380 bytes each. What does not fit waits in CUPTI for the next round.
constexpr size_t kPcsPerBatch = 4096;
// A busy GPU can keep CUPTI supplied for ever.
constexpr int kMaxBatchesPerRead = 1024;

bool has_correlation() { return cupti_version() == 0 || cupti_version() >= kFirstVersionWithCorrelation; }

}  // namespace

PcBuffer::PcBuffer(size_t pcs, size_t reasons)
    : stride_(has_correlation() ? sizeof(CUpti_PCSamplingPCData) : offsetof(CUpti_PCSamplingPCData, correlationId)),
      records_(pcs * sizeof(CUpti_PCSamplingPCData)),
      reasons_(pcs * reasons) {
  data.size = sizeof data;
  data.collectNumPcs = pcs;
  data.pPcData = reinterpret_cast<CUpti_PCSamplingPCData*>(records_.data());
  for (size_t index = 0; index < pcs; ++index) {
    auto& pc = *reinterpret_cast<CUpti_PCSamplingPCData*>(&records_[index * stride_]);
    pc.size = stride_;
    pc.stallReason = &reasons_[index * reasons];
  }
}

const CUpti_PCSamplingPCData& PcBuffer::operator[](size_t index) const {
  return *reinterpret_cast<const CUpti_PCSamplingPCData*>(reinterpret_cast<char*>(data.pPcData) + index * stride_);
}

uint32_t PcBuffer::correlation(const CUpti_PCSamplingPCData& pc) { return has_correlation() ? pc.correlationId : 0; }

Sampler::Sampler(CUcontext context, const SamplerSettings& settings, Reader reader)
    : context_(context), reader_(std::move(reader)) {
  load_perfworks();
  CUpti_PCSamplingEnableParams enable{CUpti_PCSamplingEnableParamsSize, nullptr, context};
  check(CUPTI(cuptiPCSamplingEnable)(&enable), "enable PC sampling");
  try {
    list_reasons();
    configure(settings);
  } catch (...) {
    disable();
    throw;
  }
}

Sampler::~Sampler() {
  if (disable()) never_throw([this] { reader_(*this, *lent_); });
}

bool Sampler::disable() {
  CUpti_PCSamplingDisableParams disable{CUpti_PCSamplingDisableParamsSize, nullptr, context_};
  if (CUPTI(cuptiPCSamplingDisable)(&disable) == CUPTI_SUCCESS) return true;
  static_cast<void>(lent_.release());  // CUPTI may still write to it
  return false;
}

void Sampler::list_reasons() {
  size_t count = 0;
  CUpti_PCSamplingGetNumStallReasonsParams how_many{CUpti_PCSamplingGetNumStallReasonsParamsSize, nullptr, context_,
                                                    &count};
  check(CUPTI(cuptiPCSamplingGetNumStallReasons)(&how_many), "list the stall reasons");
  // This is how some releases say that permission is missing.
  if (!count) check(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, "list the stall reasons");
  std::vector<uint32_t> indexes(count);
  std::vector<char> texts(count * CUPTI_STALL_REASON_STRING_SIZE);
  std::vector<char*> names;
  for (size_t at = 0; at < count; ++at) names.push_back(&texts[at * CUPTI_STALL_REASON_STRING_SIZE]);
  CUpti_PCSamplingGetStallReasonsParams which{
      CUpti_PCSamplingGetStallReasonsParamsSize, nullptr, context_, count, indexes.data(), names.data()};
  check(CUPTI(cuptiPCSamplingGetStallReasons)(&which), "list the stall reasons");
  for (size_t at = 0; at < count; ++at) reasons_[indexes[at]] = names[at];
}

void Sampler::configure(const SamplerSettings& settings) {
  lent_ = std::make_unique<PcBuffer>(kPcsPerBatch, reasons_.size());
  batch_ = std::make_unique<PcBuffer>(kPcsPerBatch, reasons_.size());
  std::vector<uint32_t> indexes;
  for (const auto& [index, name] : reasons_) indexes.push_back(index);

  std::vector<CUpti_PCSamplingConfigurationInfo> attributes;
  const auto set = [&](CUpti_PCSamplingConfigurationAttributeType type) -> auto& {
    attributes.emplace_back().attributeType = type;
    return attributes.back().attributeData;
  };
#define SET(name) set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name)
  SET(STALL_REASON).stallReasonData = {indexes.size(), indexes.data()};
  if (settings.period_log2) SET(SAMPLING_PERIOD).samplingPeriodData = {settings.period_log2};
  if (settings.hardware_buffer_bytes)
    SET(HARDWARE_BUFFER_SIZE).hardwareBufferSizeData = {settings.hardware_buffer_bytes};
  SET(SAMPLING_DATA_BUFFER).samplingDataBufferData = {&lent_->data};
  // Stopping is the one way to have the hardware hand over all that it holds, short of tearing it down.
  SET(ENABLE_START_STOP_CONTROL).enableStartStopControlData = {1};
  SET(COLLECTION_MODE).collectionModeData = {settings.is_serialized
                                                 ? CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED
                                                 : CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS};
#undef SET
  CUpti_PCSamplingConfigurationInfoParams all{CUpti_PCSamplingConfigurationInfoParamsSize, nullptr, context_,
                                              attributes.size(), attributes.data()};
  check(CUPTI(cuptiPCSamplingSetConfigurationAttribute)(&all), "set up PC sampling");
  for (const auto& attribute : attributes) check(attribute.attributeStatus, "set up PC sampling");
}

void Sampler::resume() {
  if (is_sampling_) return;
  CUpti_PCSamplingStartParams start{CUpti_PCSamplingStartParamsSize, nullptr, context_};
  check(CUPTI(cuptiPCSamplingStart)(&start), "start PC sampling");
  is_sampling_ = true;
}

void Sampler::pause() {
  if (!is_sampling_) return;
  CUpti_PCSamplingStopParams stop{CUpti_PCSamplingStopParamsSize, nullptr, context_};
  const CUptiResult result = CUPTI(cuptiPCSamplingStop)(&stop);
  read();
  is_sampling_ = false;
  if (result != CUPTI_ERROR_OUT_OF_MEMORY) check(result, "collect the last samples");
}

void Sampler::read() {
  if (!is_sampling_) return;
  CUpti_PCSamplingData& batch = batch_->data;
  for (int round = 0; round < kMaxBatchesPerRead; ++round) {
    batch.totalSamples = batch.droppedSamples = batch.nonUsrKernelsTotalSamples = 0;
    batch.totalNumPcs = batch.remainingNumPcs = batch.hardwareBufferFull = 0;
    CUpti_PCSamplingGetDataParams get{CUpti_PCSamplingGetDataParamsSize, nullptr, context_, &batch};
    const CUptiResult result = CUPTI(cuptiPCSamplingGetData)(&get);
    const bool is_full = result == CUPTI_ERROR_OUT_OF_MEMORY;
    if (!is_full) check(result, "read PC samples");
    batch.hardwareBufferFull |= is_full;
    reader_(*this, *batch_);
    if (is_full || !(batch.remainingNumPcs || lent_->data.totalNumPcs || lent_->data.remainingNumPcs)) return;
  }
}

}  // namespace gpuprof
