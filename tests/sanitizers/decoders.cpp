// Seeded random input for the PMA decoder and the plan parser, each checked against a plainer account of it.
// usage: decoders SCRATCH_FILE FIRST_SEED COUNT
#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "decoder.h"
#include "plan.h"
#include "stress.h"
#include "system.h"

namespace {

using namespace gpuprof;

struct Chance : std::mt19937_64 {
  using std::mt19937_64::mersenne_twister_engine;
  uint64_t below(uint64_t end) { return (*this)() % end; }
};

// Any that gpuprof_pma_raw/layouts.py accepts.
Layout any_layout(Chance& chance) {
  const uint64_t bytes = 8 + chance.below(2), bits = 8 * bytes, pc = 1 + chance.below(64), key = 1 + chance.below(8);
  Layout layout{bytes, chance.below(65 - pc), chance.below(bits - pc + 1), pc, chance.below(bits - key + 1),
                key,   chance.below(bits)};
  if (chance.below(2)) layout.fixed_mask[0] = 1ull << chance.below(64), layout.fixed_mask[1] = bytes - 8;
  return layout;
}

// From sound packets of a few SMs in a small loop to pure noise. `payload` counts the bytes that samplers sent.
std::vector<uint8_t> any_stream(Chance& chance, uint64_t record_bytes, uint64_t& payload) {
  std::vector<uint8_t> stream(Decoder::kPacketBytes * chance.below(chance.below(20) ? 300 : 6000));
  const uint64_t damage = 1 << chance.below(12), units = 1 + chance.below(6), variety = chance.below(3) ? 3 : 256;
  for (size_t at = 0; at < stream.size(); at += Decoder::kPacketBytes) {
    for (size_t byte = 0; byte < Decoder::kPacketBytes; ++byte) stream[at + byte] = chance.below(variety);
    uint32_t header = 3 * record_bytes | chance.below(units) << 8 | (chance.below(4) == 0) << 28;
    if (!chance.below(damage)) header = chance.below(2) ? chance() : header ^ 1u << chance.below(32);
    std::memcpy(&stream[at + 4], &header, sizeof header);
    const bool is_trigger = (header & 0x0E00FF00) == 0x0E00FF00;
    if (!is_trigger && !(header & 0xA0000000) && header % 32 <= 28) payload += header % 32;
  }
  return stream;
}

template <class Row>
uint64_t samples_in(const std::vector<Row>& rows) {
  uint64_t samples = 0;
  for (const Row& row : rows) samples += row.samples;
  return samples;
}

uint64_t fuzz_decoder(Chance& chance) {
  const Layout layout = any_layout(chance);
  uint64_t payload = 0;
  const std::vector<uint8_t> stream = any_stream(chance, layout.record_bytes, payload);
  const uint64_t border = chance() >> (1 + chance.below(63));
  Decoder whole(layout, {{0, UINT64_MAX, 0}}), in_pieces(layout, {{0, border, 2}, {border + 1, 2 * border + 1, 0}});
  whole.feed(stream.data(), stream.size() / Decoder::kPacketBytes);
  for (size_t at = 0, bytes; at < stream.size(); at += bytes) {
    bytes = std::min(stream.size() - at, Decoder::kPacketBytes * chance.below(40));
    // A copy, so that reading past a piece is seen.
    const std::vector<uint8_t> piece(stream.begin() + at, stream.begin() + at + bytes);
    in_pieces.feed(piece.data(), bytes / Decoder::kPacketBytes);
  }
  whole.finish(), in_pieces.finish();
  const Tally& tally = whole.tally;
  REQUIRE((tally.samples + tally.bad_records + tally.unplaced) * layout.record_bytes + tally.skipped_bytes == payload);
  REQUIRE(std::memcmp(&tally, &in_pieces.tally, sizeof tally) == 0);
  REQUIRE(samples_in(whole.unit_rows) == tally.samples && samples_in(whole.phase_rows) == tally.samples);
  REQUIRE(samples_in(in_pieces.unit_rows) == samples_in(in_pieces.phase_rows));
  return tally.samples;
}

bool fuzz_plan(Chance& chance, const std::string& path) {
  const std::string words[] = {"version",   "collect", "=",          "=",       "\n",   "\n", "\r",
                               "-",         "1",       "9999999999", {"\0", 1}, "\xff", " ",  std::string(5000, 'x'),
                               "\ncollect="};
  std::string text = chance.below(4) ? "version=1\n" : "";
  for (uint64_t count = chance.below(30); count--;) text += words[chance.below(std::size(words))];
  std::ofstream(path) << text;
  std::map<std::string, std::vector<std::string>> expected;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    if (const size_t at = line.find('='); at != line.npos) expected[line.substr(0, at)].push_back(line.substr(at + 1));
  }
  const bool is_valid = expected.count("version") && expected["version"][0] == "1";
  try {
    const Plan plan(path);
    REQUIRE(is_valid);
    for (const auto& [key, values] : expected) {
      REQUIRE(plan.all(key) == values && plan.text(key) == values[0]);
      try {
        REQUIRE(plan.number(key, 0) == std::strtoll(values[0].c_str(), nullptr, 10));
      } catch (const std::exception&) {  // which the collector turns into a refusal to start
        REQUIRE(values[0] != "1");
      }
    }
  } catch (const Failure&) {
    REQUIRE(!is_valid);
  }
  return is_valid;
}

}  // namespace

int main(int, char** arguments) {
  uint64_t samples = 0, plans = 0;
  for (long seed = std::atol(arguments[2]), end = seed + std::atol(arguments[3]); seed < end; ++seed) {
    std::fprintf(stderr, "\rseed %ld ", seed);
    Chance chance(seed);
    samples += fuzz_decoder(chance);
    plans += fuzz_plan(chance, arguments[1]);
  }
  std::printf("%lu %lu\n", samples, plans);
}
