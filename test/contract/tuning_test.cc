// What the net, tuner and env plugins share: the files, and the agreement on them between ranks.
#include "harness/traffic.h"
#include "harness/tuner.h"

namespace braid::contract {
namespace {

constexpr const char* kChunk = "NCCL_P2P_NET_CHUNKSIZE";
constexpr const char* kChannels = "NCCL_MIN_P2P_NCHANNELS";
constexpr const char* kProfile = "version = 1\n[nccl]\nNCCL_P2P_NET_CHUNKSIZE = 524288\nNCCL_MIN_P2P_NCHANNELS = 4\n";
constexpr const char* kRules = "allreduce,0,1024,tree,ll,-1,-1,-1\n";

const ncclEnv_v1_t& envOf(int version) { return *static_cast<const ncclEnv_v1_t*>(envTable(version)); }

ncclResult_t startEnv(int version = 2) {
  if (version == 1) return envOf(1).init(2, 28, 7, "");
  return static_cast<const ncclEnv_v2_t*>(envTable(2))->init(2, 30, 7, "", driver::sinkLogger());
}

ncclResult_t startTuner(int version = 6) {
  return resultOf([=] { Tuned(version, evenly(8, 2)); });
}

std::string digestIn(const Log& log) {
  const size_t start = log.text().find(", digest ");
  if (start == std::string::npos) throw std::runtime_error("no digest in:\n" + log.text());
  return log.text().substr(start + 9, 16);
}

TEST(Tuning, ABadFileOrValueFailsTheTunerButNotTheNetwork) {
  Files files;
  const std::string profile = files.write("version = 1\ncolour = 2\n");
  const std::string rules = files.write("# one\nallreduce,0,1,bush,ll,-1,-1,-1\n");
  for (const Words& bad : {Words{"BRAID_PROFILE", profile, ":2: 'colour'"},
                           {"BRAID_PROFILE", "h1000", "h100, "},
                           {"NCCL_TUNER_CONFIG_FILE", rules, ":2: 'bush'"},
                           {"NCCL_TUNER_CONFIG_FILE", rules + ".missing", "No such file"},
                           {"BRAID_PARTITION_SIZE", "0", "auto or a whole number from 1 to 1048576"}}) {
    const Log log = run(tcpHost({{bad[0], bad[1]}}), [&] {
      looping(sample())();
      EXPECT_TRUE(host::log().hasNoWarning());
      for (const int version : kTunerVersions) {
        const Log shown(standardErrorOf([=] { EXPECT_EQ(startTuner(version), ncclInvalidUsage); }));
        EXPECT_TRUE(shown.says({"Braid's tuner cannot start: ", bad[2]}));
      }
      setenv("NCCL_DEBUG", "WARN", 1);
      EXPECT_EQ(standardErrorOf([] { startTuner(); }), "");
    });
    EXPECT_TRUE(log.says({"version ", ", tuner unreadable"}));
    EXPECT_TRUE(log.warns(bad));
  }
}

TEST(Tuning, ABadNetworkSettingSparesTheTuner) {
  Files files;
  const Log log = run(tcpHost({{"BRAID_LANES", "99"},
                               {"BRAID_PROFIL", "tcp"},
                               {"NCCL_DEBUG", "WARN"},
                               {"NCCL_TUNER_CONFIG_FILE", files.write(kRules)}}),
                      [] {
                        EXPECT_EQ(initResult(), ncclInvalidUsage);
                        EXPECT_EQ(Tuned(6, evenly(8, 2)).ask(), "tree/ll");
                      });
  EXPECT_EQ(log.linesWith({"BRAID_PROFIL is unknown"}).size(), 1U);
}

TEST(Tuning, IsReadOnceAndNeverFromTheWorkingDirectory) {
  Files files;
  const std::filesystem::path rules = files.write(kRules);
  std::filesystem::copy_file(rules, rules.parent_path() / "nccl_tuner.conf");
  const Log log = run(tcpHost({{"BRAID_PARTITION_SIZE", "auto"}}), [&] {
    std::filesystem::current_path(rules.parent_path());
    EXPECT_EQ(initResult(), ncclSuccess);
    setenv("NCCL_TUNER_CONFIG_FILE", rules.c_str(), 1);
    EXPECT_EQ(Tuned(6, evenly(8, 2)).ask(), "untouched");
  });
  EXPECT_TRUE(log.says({"version ", ", tuner none"}));
}

TEST(EnvPlugin, GivesTheUsersVariablesAndThenTheProfiles) {
  Files files;
  const HostSpec spec = tcpHost({{"BRAID_PROFILE", files.write(kProfile)}, {kChannels, "2"}});
  for (const int version : {1, 2}) {
    const Log log = run(spec, [=] {
      ASSERT_EQ(startEnv(version), ncclSuccess);
      const ncclEnv_v1_t& env = envOf(version);
      EXPECT_STREQ(env.name, "Braid");
      EXPECT_STREQ(env.getEnv(kChannels), "2");
      EXPECT_STREQ(env.getEnv("NCCL_IB_DISABLE"), "1");
      EXPECT_EQ(env.getEnv("NCCL_ALGO"), nullptr);
      const char* const chunk = env.getEnv(kChunk);
      EXPECT_EQ(startTuner(), ncclSuccess);
      EXPECT_EQ(env.finalize(), ncclSuccess);
      EXPECT_STREQ(chunk, "524288");
      EXPECT_EQ(env.getEnv(kChunk), chunk);
    });
    EXPECT_FALSE(log.says({"NCCL_ENV_PLUGIN"}));
  }
}

TEST(EnvPlugin, IsRecommendedOnceWhereItIsMissed) {
  Files files;
  const Log log = run(tcpHost({{"BRAID_PROFILE", files.write(kProfile)}, {kChannels, "2"}}), [] {
    for (const int version : kTunerVersions) startTuner(version);
  });
  EXPECT_EQ(log.linesWith({"INFO ", "NCCL_P2P_NET_CHUNKSIZE=524288", "NCCL_ENV_PLUGIN=braid", "2.28.7"}).size(), 1U);
  EXPECT_FALSE(log.says({kChannels}));
}

TEST(EnvPlugin, FailsOnABadProfileButNotOnAnotherTunersRules) {
  Files files;
  const std::string rubbish = files.write("version = 99\n");
  const Log log = run(tcpHost({{"BRAID_PROFILE", rubbish}, {"NCCL_DEBUG", "WARN"}}), [] {
    const Log shown(standardErrorOf([] { EXPECT_EQ(startEnv(1), ncclInvalidUsage); }));
    EXPECT_TRUE(shown.says({"Braid's env plugin cannot start: BRAID_PROFILE", "upgrade"})) << "v1 has no logger";
    EXPECT_EQ(startEnv(2), ncclInvalidUsage);
    EXPECT_STREQ(envOf(2).getEnv("NCCL_DEBUG"), "WARN");
  });
  EXPECT_TRUE(log.warns({rubbish, "upgrade"}));

  run(tcpHost({{"BRAID_PROFILE", files.write(kProfile)}, {"NCCL_TUNER_CONFIG_FILE", rubbish}}), [] {
    EXPECT_EQ(startEnv(), ncclSuccess);
    EXPECT_STREQ(envOf(2).getEnv(kChunk), "524288");
  });
}

Logs connectHosts(const Environment& senders, const Environment& receivers, ncclResult_t expected) {
  const auto end = [=](const Environment& variables, const std::function<void(Net&)>& join) {
    return Host{tcpHost(variables), [=] {
                  if (variables.contains("NCCL_ENV_PLUGIN")) startEnv();
                  Net net;
                  EXPECT_EQ(resultOf([&] { join(net); }), expected);
                  host::meet();
                }};
  };
  return run(end(senders, [](Net& net) { connectToPeer(net); }), end(receivers, [](Net& net) { acceptPeer(net); }));
}

TEST(Agreement, GoesByWhatTheFilesMean) {
  Files files;
  const Environment plain{{"BRAID_PROFILE", files.write(kProfile)}, {"NCCL_TUNER_CONFIG_FILE", files.write(kRules)}};
  const Environment edited{
      {"BRAID_PROFILE", files.write("# mine\r\nsource = 'rack 4'\r\nversion = 1\r\n[nccl]\r\n"
                                    "NCCL_MIN_P2P_NCHANNELS = 4\r\nNCCL_P2P_NET_CHUNKSIZE = 524_288\r\n")},
      {"NCCL_TUNER_CONFIG_FILE", files.write("# small\r\n\r\nAllReduce, 0, 1024, Tree, LL, -1, -1, -1, -1\r\n")}};
  const Logs logs = connectHosts(plain, edited, ncclSuccess);
  EXPECT_EQ(digestIn(logs.first), digestIn(logs.second));
  EXPECT_TRUE(logs.first.says({"version ", ", tuner profile " + plain.at("BRAID_PROFILE") + ", 1 rule of " +
                                               plain.at("NCCL_TUNER_CONFIG_FILE") + ", digest "}));
}

TEST(Agreement, AnyDifferenceFailsBothEnds) {
  Files files;
  const Environment usual{{"BRAID_PROFILE", files.write(kProfile)}, {"NCCL_TUNER_CONFIG_FILE", files.write(kRules)}};
  const auto with = [&](const char* name, const std::string& value) {
    Environment changed = usual;
    changed[name] = value;
    return changed;
  };
  struct Difference {
    Environment variables;
    std::string digest;  // its end, where it is not in the log
  };
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string here = name.data();
  for (const auto& [variables, digest] : std::initializer_list<Difference>{
           {{}, "none"},
           {with("BRAID_PROFILE", "missing"), "unreadable"},
           {with("NCCL_ENV_PLUGIN", "braid"), "+env"},
           {with("NCCL_P2P_NET_CHUNKSIZE", "524288"), "+env"},
           {with("BRAID_PROFILE", files.write("version = 1\n"))},
           {with("NCCL_TUNER_CONFIG_FILE", files.write("allreduce,0,1025,tree,ll,-1,-1,-1\n"))},
           {with("BRAID_PARTITION_SIZE", "8")}}) {
    const Logs logs = connectHosts(variables, usual, ncclInvalidUsage);
    const Words words{here + " has the digest " + digestIn(logs.second), " and " + here + " has ",
                      (digest.empty() ? digestIn(logs.first) : digest) + "; give all ranks the same BRAID_PROFILE"};
    EXPECT_TRUE(logs.first.warns(words));
    EXPECT_TRUE(logs.second.warns(words));
  }
}

TEST(Agreement, FilesCountForNothingUnderAnotherTuner) {
  const Environment elsewhere{{"NCCL_TUNER_PLUGIN", "example"}, {"NCCL_TUNER_CONFIG_FILE", "missing"}};
  connectHosts(elsewhere, {}, ncclSuccess);
  connectHosts({{"NCCL_TUNER_PLUGIN", "none"}, {"BRAID_PROFILE", "tcp"}}, {{"BRAID_PROFILE", "tcp"}}, ncclInvalidUsage);
}

TEST(Agreement, AnEnvPluginWithNothingToSupplyMakesNoDifference) {
  connectHosts({{"NCCL_ENV_PLUGIN", "braid"}}, {}, ncclSuccess);
}

}  // namespace
}  // namespace braid::contract
