#include "cli/bench/orders.h"

#include <charconv>

#include "common/codec.h"
#include "common/error.h"

namespace braid::bench {

std::string packOrders(const Orders& orders) {
  std::string word;
  for (const uint8_t byte : codec::encode(std::string(BRAID_VERSION)) + codec::encode(orders)) {
    word += text("{:02x}", byte);
  }
  return word;
}

Orders unpackOrders(std::string_view word) {
  std::string bytes;
  for (; !word.empty(); word.remove_prefix(2)) {
    uint8_t byte = 0;
    if (word.size() < 2 || std::from_chars(word.data(), word.data() + 2, byte, 16).ptr != word.data() + 2) {
      throw Error(Fault::kUsage, "--as-keeper is for braid's own use; give --hosts instead");
    }
    bytes += static_cast<char>(byte);
  }
  const auto version = codec::decode<std::string>(bytes);
  if (version != BRAID_VERSION) {
    throw Error(Fault::kUsage, "this host has Braid {}, not {}; install one version on all hosts", BRAID_VERSION,
                version);
  }
  return codec::decode<Orders>(bytes.substr(codec::encode(version).size()));
}

std::vector<std::string> variablesToForward(const Environment::Variables& environment,
                                            const std::vector<std::string>& exports) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) {
    if (name.starts_with("NCCL_") || name.starts_with("BRAID_") || name == "LD_LIBRARY_PATH") {
      variables.push_back(text("{}={}", name, value));
    }
  }
  for (const std::string& entry : exports) {
    if (const auto own = environment.find(entry); own != environment.end()) {
      variables.push_back(text("{}={}", entry, own->second));
    } else if (entry.find('=') != std::string::npos && entry[0] != '=') {
      variables.push_back(entry);
    } else {
      throw Error(Fault::kUsage, "-x: '{}' is not a variable that is set here; export it, or write NAME=VALUE", entry);
    }
  }
  return variables;
}

}  // namespace braid::bench
