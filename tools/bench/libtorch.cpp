// Times the manager beside torch::save and torch::load, for bench_libtorch.py. It prints a name and
// a figure on each line.
//
//   libtorch STATE.pt DIRECTORY ROUNDS
//   libtorch STATE.pt DIRECTORY restore|torch_load    once, from what the first form has left
#include <ckpt/libtorch.h>
#include <ckpt/manager.h>
#include <ckpt/walk.h>
#include <fcntl.h>
#include <torch/nn/module.h>
#include <torch/optim/adamw.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <unordered_set>

namespace {

namespace fs = std::filesystem;
using ckpt::libtorch::stateful;

void add_parameter(torch::nn::Module& module, const std::string& key, const torch::Tensor& tensor) {
  const std::size_t dot = key.find('.');
  if (dot == key.npos) {
    module.register_parameter(key, tensor);
    return;
  }
  const std::string child = key.substr(0, dot);
  if (!module.named_children().contains(child)) {
    module.register_module(child, std::make_shared<torch::nn::Module>());
  }
  add_parameter(*module.named_children()[child], key.substr(dot + 1), tensor);
}

// Builds a model with these weights, and returns its parameters with tied ones listed once.
std::vector<torch::Tensor> build(torch::nn::Module& model, const ckpt::Node& weights) {
  std::vector<torch::Tensor> parameters;
  std::unordered_set<const void*> seen;
  for (const auto& item : ckpt::libtorch::to_dict(weights)) {
    add_parameter(model, item.key(), item.value());
    if (seen.insert(item.value().unsafeGetTensorImpl()).second) parameters.push_back(item.value());
  }
  return parameters;
}

void sync_file(const fs::path& path) {
  const int fd = ::open(path.c_str(), O_RDONLY);
  if (fd < 0 || ::fsync(fd) != 0) throw std::system_error(errno, std::generic_category(), path);
  ::close(fd);
}

std::string read_file(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void remove_checkpoints(const fs::path& directory) {
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (!entry.path().filename().string().starts_with('.')) fs::remove(entry);
  }
  ::sync();
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Contender {
  std::string name;
  std::function<void()> run;
};

// They take turns, after one round that warms caches. Prints the median seconds of each.
void race(const std::vector<Contender>& contenders, int rounds,
          const std::function<void()>& before_each) {
  std::vector<std::vector<double>> seconds(contenders.size());
  for (int round = 0; round <= rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      before_each();
      const auto start = std::chrono::steady_clock::now();
      contenders[i].run();
      if (round > 0) seconds[i].push_back(seconds_since(start));
    }
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    std::ranges::sort(seconds[i]);
    std::cout << contenders[i].name << ' ' << seconds[i][rounds / 2] << '\n';
  }
}

double status_mib(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

void print_extra_memory(const std::string& name, const std::function<void()>& action) {
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const double before = status_mib("VmRSS:");
  action();
  std::cout << name << ' ' << status_mib("VmHWM:") - before << '\n';
}

std::size_t byte_size(const ckpt::Node& state) {
  std::unordered_set<const void*> seen;
  std::size_t size = 0;
  for (const ckpt::NamedTensor& named : ckpt::tensors(state)) {
    if (seen.insert(named.tensor().source.get()).second) size += named.tensor().byte_size();
  }
  return size;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const ckpt::Checkpoint input = ckpt::open(argv[1]);
  const fs::path directory = argv[2];
  const std::string job = argv[3];

  torch::nn::Module model;
  torch::optim::AdamW optimizer(build(model, input.root["model"]));
  const std::vector<ckpt::Part> parts{{"model", stateful(model)},
                                      {"optimizer", stateful(optimizer)}};

  ckpt::Manager run(directory / "ours", parts);
  fs::create_directory(directory / "theirs");
  const fs::path archive_path = directory / "theirs/state.pt";
  const auto clear = [&] {
    remove_checkpoints(directory / "ours");
    remove_checkpoints(directory / "theirs");
  };
  std::int64_t step = 0;
  const auto save = [&] { run.save(++step); };
  const auto resume = [&] { run.resume().value(); };
  // One archive for both, so that it pays for one fsync.
  const auto torch_save = [&] {
    torch::serialize::OutputArchive archive, weights, moments;
    model.save(weights);
    optimizer.save(moments);
    archive.write("model", weights);
    archive.write("optimizer", moments);
    archive.save_to(archive_path.string());
    sync_file(archive_path);
  };
  const auto torch_load = [&] {
    torch::serialize::InputArchive archive, weights, moments;
    archive.load_from(archive_path.string());
    archive.read("model", weights);
    archive.read("optimizer", moments);
    model.load(weights);
    optimizer.load(moments);
  };

  if (job == "restore" || job == "torch_load") {
    const auto start = std::chrono::steady_clock::now();
    job == "restore" ? resume() : torch_load();
    std::cout << job << ' ' << seconds_since(start) << '\n';
    return 0;
  }

  const int rounds = std::stoi(job);
  ckpt::load_into(parts, input);
  print_extra_memory("save_mib", save);
  print_extra_memory("restore_mib", resume);
  // What no save can do without: publishing bytes that are already coded.
  const std::string coded = read_file(run.latest()->path);
  const auto publish = [&] {
    const fs::path temporary = directory / "theirs/temporary";
    std::ofstream(temporary).write(coded.data(), std::ssize(coded));
    sync_file(temporary);
    fs::rename(temporary, directory / "theirs/published");
    sync_file(directory / "theirs");
  };
  race({{"save", save}, {"publish", publish}, {"torch_save", torch_save}}, rounds, clear);
  save();
  // A trainer resumes into an optimizer that has never stepped.
  race({{"restore", resume}, {"torch_load", torch_load}}, rounds,
       [&] { optimizer.state().clear(); });

  const std::vector<char> from(byte_size(ckpt::state_of(parts)), 1);
  std::vector<char> to(from.size());
  const auto copy = [&] {
    std::memcpy(to.data(), from.data(), from.size());
    asm volatile("" : : "r"(to.data()) : "memory");
  };
  const auto start = std::chrono::steady_clock::now();
  run.save_async(++step);
  std::cout << "first_pause " << seconds_since(start) << '\n';
  race({{"pause", [&] { run.save_async(++step); }}, {"memcpy", copy}}, rounds, [&] {
    run.wait();
    clear();
  });
  save();
  torch_save();
  run.close();
}
