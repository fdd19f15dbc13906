#include "harness/tuner.h"

#include <dlfcn.h>

#include <bit>
#include <fstream>

namespace braid::contract {
namespace {

const void* tableIn(const char* library, const std::string& symbol) {
  void* const loaded = dlopen(std::filesystem::path(PLUGIN_PATH).replace_filename(library).c_str(), RTLD_NOW);
  const void* const table = loaded != nullptr ? dlsym(loaded, symbol.c_str()) : nullptr;
  if (table == nullptr) throw std::runtime_error(dlerror());
  return table;
}

std::string nameOfMethod(int algorithm, int protocol) {
  constexpr std::array kAlgorithms{"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"};
  constexpr std::array kProtocols{"ll", "ll128", "simple"};
  return std::string(kAlgorithms.at(algorithm)) + "/" + kProtocols.at(protocol);
}

std::string cheapestOf(const Costs& costs) {
  int best = -1;
  for (int i = 0; i < std::ssize(costs.us); ++i) {
    if (costs.us[i] >= 0 && (best < 0 || costs.us[i] < costs.us[best])) best = i;
  }
  return nameOfMethod(best / costs.protocols, best % costs.protocols);
}

}  // namespace

const void* tunerTable(int version) {
  return tableIn("libnccl-tuner-braid.so", "ncclTunerPlugin_v" + std::to_string(version));
}

const void* envTable(int version) {
  return tableIn("libnccl-env-braid.so", "ncclEnvPlugin_v" + std::to_string(version));
}

Costs::Costs(int algorithmCount, int protocolCount)
    : algorithms(algorithmCount), protocols(protocolCount), us(algorithms * protocols, NCCL_ALGO_PROTO_IGNORE) {
  for (const int protocol : {kLl, kLl128, kSimple}) at(kTree, protocol) = at(kRing, protocol) = 50;
  at(kRing, kSimple) = 20;
}

Placement evenly(int ranksInPartition, int partitions) {
  return {static_cast<size_t>(ranksInPartition) * partitions, static_cast<size_t>(partitions),
          ncclNvlDomainInfo_v5_t{partitions, ranksInPartition, ranksInPartition}};
}

// Members of one signature lie alike in all tables, so one version's type can stand for its neighbours.
Tuned::Tuned(int version, Placement placement) : version_(version), table_(tunerTable(version)) {
  auto& [ranks, nodes, domains] = placement;
  ncclTunerConstants_v5_t constants{};
  const auto logger = driver::sinkLogger();
  const ncclResult_t result = version < 5 ? as<ncclTuner_v2_t>().init(ranks, nodes, logger, &context_)
                                          : as<ncclTuner_v5_t>().init(&context_, 1, ranks, nodes, logger,
                                                                      domains ? &*domains : nullptr, &constants);
  if (result != ncclSuccess) throw PluginError("the tuner's init", result);
  using Raw = std::array<char, sizeof constants>;
  EXPECT_TRUE(std::bit_cast<Raw>(constants) == Raw{}) << "NCCL's constants were changed";
}

Tuned::~Tuned() { EXPECT_EQ(as<ncclTuner_v2_t>().destroy(context_), ncclSuccess); }

std::string Tuned::ask(const Question& question, Costs& costs) const {
  constexpr int kUnwritten = -7;
  const auto [bytes, function, pipelined, registered, nvls, collNet] = question;
  const std::vector<float> before = costs.us;
  auto** const table = reinterpret_cast<float**>(costs.us.data());
  int algorithm = kUnwritten;
  int protocol = kUnwritten;
  int channels = kUnwritten;
  ncclResult_t result = ncclSuccess;
  if (version_ == 2) {
    result = as<ncclTuner_v2_t>().getCollInfo(context_, function, bytes, collNet, nvls, pipelined, &algorithm,
                                              &protocol, &channels);
  } else if (version_ == 3) {
    result = as<ncclTuner_v3_t>().getCollInfo(context_, function, bytes, pipelined, table, costs.algorithms,
                                              costs.protocols, &channels);
  } else {
    result = as<ncclTuner_v4_t>().getCollInfo(context_, function, bytes, pipelined, table, costs.algorithms,
                                              costs.protocols, registered, &channels);
  }
  if (result != ncclSuccess) throw PluginError("getCollInfo", result);

  for (size_t i = 0; i < before.size(); ++i)
    EXPECT_EQ(costs.us[i] < 0, before[i] < 0) << "availability changed at " << i;
  std::string answer = "untouched";
  if (costs.us != before) answer = cheapestOf(costs);
  if (algorithm != kUnwritten || protocol != kUnwritten) answer = nameOfMethod(algorithm, protocol);
  return channels == kUnwritten ? answer : answer + " on " + std::to_string(channels);
}

std::string Tuned::ask(const Question& question) const {
  Costs costs;
  return ask(question, costs);
}

std::string Files::write(const std::string& content) {
  std::string path = directory_.path() / ("file" + std::to_string(++count_));
  std::ofstream(path) << content;
  return path;
}

std::string standardErrorOf(const Script& script) {
  testing::internal::CaptureStderr();
  script();
  return testing::internal::GetCapturedStderr();
}

}  // namespace braid::contract
