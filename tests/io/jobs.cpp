#include "jobs.h"

#include <ckpt/convert.h>
#include <ckpt/manager.h>
#include <ckpt/retention.h>

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;

Job replacing_a_file() {
  return {"save", [](const fs::path& at) { save({state(1)}, at / "a.ckz"); },
          [](const fs::path& at) { save({state(2)}, at / "a.ckz"); },
          [](const fs::path& at, bool acknowledged) {
            return holds(at / "a.ckz", state(2)) ||
                   (!acknowledged && holds(at / "a.ckz", state(1)));
          }};
}

Job converting_into_a_new_directory() {
  return {"convert", [](const fs::path& at) { save({state(1)}, at / "a.pt"); },
          [](const fs::path& at) {
            const ConvertOptions options{.format = Format::safetensors};
            convert(plan_conversions(std::array{at / "a.pt"}, at / "out", options)[0], options);
          },
          [](const fs::path& at, bool acknowledged) {
            const fs::path result = at / "out/a.safetensors";
            return holds(at / "a.pt", state(1)) &&
                   (fs::exists(result) ? holds(result, state(1)) : !acknowledged);
          }};
}

constexpr std::uint64_t kSplit = 1, kWhole = 1 << 20;  // The sizes of shards.

Job replacing_a_model(std::string name, std::uint64_t old_size, std::uint64_t new_size) {
  const auto model = [](unsigned step) -> Node {
    return Map{{"a", state(step)["weight"]}, {"b", state(step + 2)["weight"]}};
  };
  const auto export_from = [](const fs::path& source, std::uint64_t size) {
    const ConvertOptions options{.max_shard_size = size, .replace = true};
    convert(plan_conversion(source, source.parent_path() / "hub", options), options);
  };
  return {std::move(name),
          [=](const fs::path& at) {
            save({model(1)}, at / "a.pt");
            export_from(at / "a.pt", old_size);
            save({model(2)}, at / "a.pt");
          },
          [=](const fs::path& at) { export_from(at / "a.pt", new_size); },
          [=](const fs::path& at, bool acknowledged) {
            // A single file takes precedence, and would hide an index that came before its shards.
            const fs::path index = at / "hub/model.safetensors.index.json";
            if (new_size == kSplit && fs::exists(index)) open(index);
            return holds(at / "hub", model(2)) || (!acknowledged && holds(at / "hub", model(1)));
          }};
}

// Trains to `step`, keeping one checkpoint. Returns the step that it resumed from.
std::int64_t train(const fs::path& at, std::optional<std::int64_t> step, bool in_background) {
  std::int64_t value = 0;
  Manager manager(at, {{"values", values({{"value", &value}})}},
                  {.keep = 1, .warn = [](const std::string&) {}});
  const std::optional<Resumed> resumed = manager.resume();
  if (resumed && resumed->step != value) throw std::runtime_error("the step and the state differ");
  const std::int64_t resumed_from = std::exchange(value, step.value_or(0));
  if (step && in_background) manager.save_async(*step);
  if (step && !in_background) manager.save(*step);
  manager.close();
  return resumed_from;
}

Job starting_a_run() {
  return {"first_save", [](const fs::path&) {},
          [](const fs::path& at) { train(at / "runs/a", 1, false); },
          [](const fs::path& at, bool acknowledged) {
            return train(at / "runs/a", std::nullopt, false) == 1 || !acknowledged;
          }};
}

Job rotating(bool in_background) {
  return {in_background ? "save_async" : "managed_save",
          [](const fs::path& at) { train(at, 1, false); },
          [=](const fs::path& at) { train(at, 2, in_background); },
          [](const fs::path& at, bool acknowledged) {
            const std::int64_t step = train(at, std::nullopt, false);
            return step == 2 || (step == 1 && !acknowledged);
          }};
}

void keep_the_newest(const fs::path& at) {
  const Outcome outcome = collect(at, {.keep = 1, .keep_best = 0}).outcome;
  if (!outcome.failures.empty()) throw Error(outcome.failures.front());
}

// Fresh files would be flushed first, in case their writer had not.
void date_back(const fs::path& at) {
  for (const auto& entry : fs::recursive_directory_iterator(at)) {
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(48));
  }
}

// Burn's checkpoints are several files each.
Job collecting() {
  const auto part = [](const std::string& kind, unsigned epoch) {
    return kind + "-" + std::to_string(epoch) + ".mpk";
  };
  return {"gc",
          [=](const fs::path& at) {
            for (const unsigned epoch : {1, 2}) {
              for (const char* kind : {"model", "optim"}) {
                save({state(epoch)}, at / part(kind, epoch));
              }
            }
            date_back(at);
          },
          keep_the_newest,
          [=](const fs::path& at, bool) {
            const Catalog catalog = read_catalog(at);
            for (const Series& series : catalog.series) {
              for (const RunEntry& entry : series.entries) {
                if (entry.usable() && entry.parts.size() != 2) return false;
              }
            }
            keep_the_newest(at);
            return holds(at / part("model", 2), state(2)) &&
                   holds(at / part("optim", 2), state(2)) &&
                   std::distance(fs::directory_iterator(at), {}) == 2;
          }};
}

// Its trainer flushes nothing, and then collects.
Job collecting_after_a_careless_save() {
  return {"gc_unflushed",
          [](const fs::path& at) {
            save({state(1)}, at / "step-1.pt");
            save({state(2)}, at / "next", {.format = Format::pt});
          },
          [](const fs::path& at) {
            write_bytes(at / "step-2.pt", read_bytes(at / "next"));
            keep_the_newest(at);
          },
          [](const fs::path& at, bool) {
            return fs::exists(at / "step-1.pt") ? holds(at / "step-1.pt", state(1))
                                                : holds(at / "step-2.pt", state(2));
          }};
}

Job collecting_directories() {
  const auto folder = [](const fs::path& at, unsigned step) {
    return at / ("checkpoint-" + std::to_string(step));
  };
  const auto is_whole = [=](const fs::path& at, unsigned step) {
    return holds(folder(at, step) / "model.safetensors", state(step)) &&
           fs::exists(folder(at, step) / "trainer_state.json");
  };
  return {"gc_directories",
          [=](const fs::path& at) {
            for (const unsigned step : {1, 2}) {
              fs::create_directory(folder(at, step));
              save({state(step)}, folder(at, step) / "model.safetensors");
              write_bytes(folder(at, step) / "trainer_state.json",
                          "{\"global_step\": " + std::to_string(step) + "}");
            }
            date_back(at);
          },
          keep_the_newest,
          [=](const fs::path& at, bool) {
            if (fs::exists(folder(at, 1)) && !is_whole(at, 1)) return false;
            keep_the_newest(at);
            return is_whole(at, 2) && std::distance(fs::directory_iterator(at), {}) == 1;
          }};
}

std::string abandoned_lock() {
  const ScratchDirectory directory;
  std::int64_t value = 0;
  Manager manager(directory / "run", {{"values", values({{"value", &value}})}}, {.keep = 1});
  manager.save(1);
  return read_bytes(directory / "run/.ckpt-writer");
}

// The manager was killed, or is still running, between its rename and the flush of the directory.
Job after_an_unflushed_rename(std::string name, void (*clean_up)(const fs::path&)) {
  return {std::move(name),
          [](const fs::path& at) {
            train(at, 1, false);
            const std::string first = read_bytes(at / "checkpoint-1.ckz");
            train(at, 2, false);
            write_bytes(at / "checkpoint-1.ckz", first);
            fs::rename(at / "checkpoint-2.ckz", at / ".unpublished");
            write_bytes(at / ".ckpt-writer", abandoned_lock());
          },
          [=](const fs::path& at) {
            fs::rename(at / ".unpublished", at / "checkpoint-2.ckz");
            clean_up(at);
          },
          [](const fs::path& at, bool) { return train(at, std::nullopt, false) > 0; }};
}

Job moving_a_pin() {
  return {"pin",
          [](const fs::path& at) {
            for (const char* name : {"a.ckz", "b.ckz"}) save({state(1)}, at / name);
            pin(at / "a.ckz");
          },
          [](const fs::path& at) {
            pin(at / "b.ckz");
            unpin(at / "a.ckz");
          },
          [](const fs::path& at, bool acknowledged) {
            const fs::path note = at / ".b.ckz.ckpt-pin";
            if (fs::exists(note) && fs::is_empty(note)) return false;
            const bool had_old = unpin(at / "a.ckz"), had_new = unpin(at / "b.ckz");
            return had_old ? !acknowledged : had_new;
          }};
}

}  // namespace

std::vector<Job> all_jobs() {
  return {replacing_a_file(),
          converting_into_a_new_directory(),
          replacing_a_model("shards", kSplit, kSplit),
          replacing_a_model("file_by_shards", kWhole, kSplit),
          replacing_a_model("shards_by_file", kSplit, kWhole),
          starting_a_run(),
          rotating(false),
          rotating(true),
          collecting(),
          collecting_after_a_careless_save(),
          collecting_directories(),
          after_an_unflushed_rename("gc_unflushed_rename", keep_the_newest),
          after_an_unflushed_rename("resume_unflushed_rename",
                                    [](const fs::path& at) { train(at, std::nullopt, false); }),
          moving_a_pin()};
}

}  // namespace ckpt::test
