// Live parts: load_into() and the manager.
#include <ckpt/manager.h>

#include "binding.h"

namespace ckpt::python {
namespace {

using Form = Stateful::Form;

// Wraps a libckpt._parts.Part.
class PythonPart final : public Stateful {
 public:
  explicit PythonPart(nb::handle part)
      : part_(nb::borrow(part)), form_(nb::cast<Form>(part.attr("form"))) {}

  Form form() const override { return form_; }
  Node state_dict() override { return call<Node>("export"); }
  std::vector<Node> parameters() override { return call<std::vector<Node>>("parameters"); }

  bool resizes(const std::string& path) override { return call<bool>("resizes", path); }

  Node allocate(const Tensor& like, std::optional<std::size_t> parameter) override {
    return call<Node>("allocate", Node(like), parameter);
  }

  void load_state_dict(const Node& state) override {
    const auto failure = call<std::optional<std::string>>("accept", Node(state));
    if (failure) throw Error(ErrorKind::mismatch, *failure);
  }

  std::vector<StandIn> stand_ins() override {
    std::vector<StandIn> all;
    for (const auto& pair : call<std::vector<std::vector<Node>>>("stand_ins")) {
      all.push_back({pair.at(0), pair.at(1)});
    }
    return all;
  }

 private:
  template <class Result, class... Arguments>
  Result call(const char* method, Arguments&&... arguments) const {
    const nb::gil_scoped_acquire gil;
    Released::catch_up();
    return nb::cast<Result>(part_->attr(method)(std::forward<Arguments>(arguments)...));
  }

  Held part_;
  Form form_;
};

std::vector<Part> parts_of(nb::handle parts) {
  std::vector<Part> all;
  for (const nb::handle part : parts) {
    all.push_back({nb::cast<std::string>(part.attr("name")), std::make_shared<PythonPart>(part),
                   nb::cast<bool>(part.attr("optional")), nb::cast<bool>(part.attr("local"))});
  }
  return all;
}

RestoreOptions restore_options(bool strict, bool cast, std::string select, const nb::dict& rename,
                               bool verify_first, unsigned threads) {
  RestoreOptions options{strict, cast, std::move(select), {}, verify_first, interruptible(threads)};
  for (const auto& [from, to] : rename) {
    options.rename.push_back({nb::cast<std::string>(from), nb::cast<std::string>(to)});
  }
  return options;
}

// The results are the fields of the dataclasses in libckpt._results.
nb::dict fields_of(const RestoreReport& report) {
  nb::list renamed;
  for (const auto& [from, to] : report.renamed) renamed.append(nb::make_tuple(from, to));
  nb::dict fields;
  fields["renamed"] = renamed;
  fields["missing"] = report.missing;
  fields["unexpected"] = report.unexpected;
  fields["misshaped"] = report.misshaped;
  fields["skipped"] = report.skipped;
  fields["with_nan"] = report.with_nan;
  fields["notes"] = report.notes;
  return fields;
}

nb::dict fields_of(const Saved& saved) {
  nb::dict fields;
  fields["path"] = saved.path.empty() ? nb::none() : nb::cast(saved.path);
  fields["step"] = saved.step;
  fields["metrics"] = saved.metrics;
  fields["is_best"] = saved.is_best;
  return fields;
}

nb::dict fields_of(const Resumed& resumed) {
  nb::dict fields, damaged;
  for (const Error& error : resumed.damaged) damaged[nb::cast(Path(error.file()))] = error.what();
  fields["path"] = resumed.path;
  fields["step"] = resumed.step;
  fields["metrics"] = resumed.metrics;
  fields["damaged"] = damaged;
  fields["report"] = fields_of(resumed.report);
  return fields;
}

template <class T>
nb::object fields_of(const std::optional<T>& result) {
  return result ? nb::object(fields_of(*result)) : nb::none();
}

nb::list fields_of(const std::vector<Saved>& all) {
  nb::list list;
  for (const Saved& saved : all) list.append(fields_of(saved));
  return list;
}

using Bound = Exclusive<Manager>;

// A method of the manager, as Python calls it.
template <auto kMethod, class... Arguments>
auto call(Bound& self, Arguments... arguments) {
  const auto action = [&](Manager& manager) { return (manager.*kMethod)(arguments...); };
  if constexpr (std::is_void_v<decltype(self.use(action))>) {
    self.use(action);
  } else {
    return fields_of(self.use(action));
  }
}

void create_manager(Bound* self, const Path& directory, nb::handle parts, const nb::list& warnings,
                    const nb::kwargs& settings) {
  ManagerOptions options;
  const auto read = [&]<class T>(const char* key, T& option) {
    if (nb::try_cast(settings[key], option)) return;
    throw nb::value_error(
        (std::string(key) + " cannot be " + nb::repr(settings[key]).c_str()).c_str());
  };
  std::uint32_t seconds = 0;
  std::string mode, format;
  read("keep", options.keep);
  read("keep_best", options.keep_best);
  read("keep_every", options.keep_every);
  read("keep_within", seconds);
  read("metric", options.metric);
  read("mode", mode);
  read("best_only", options.best_only);
  read("prefix", options.prefix);
  read("format", format);
  read("incremental", options.incremental);
  read("rank", options.rank);
  read("only_rank_zero_writes", options.only_rank_zero_writes);
  read("threads", options.work.threads);
  options.keep_within = std::chrono::seconds(seconds);
  options.mode = mode_named(mode);
  options.format = writable_format(format);
  options.work = interruptible(options.work.threads);
  options.warn = [list = std::make_shared<Held>(warnings)](const std::string& warning) {
    const nb::gil_scoped_acquire gil;
    (*list)->attr("append")(warning);
  };
  new (self) Bound(directory, parts_of(parts), std::move(options));
}

void bind_manager(nb::module_& module) {
  nb::class_<SaveRequest>(module, "SaveRequest").def(nb::init<std::string, bool>());
  using Options = const RestoreOptions&;
  nb::class_<Bound>(module, "Manager")
      .def("__init__", &create_manager)
      .def("resume", &call<&Manager::resume, Options>)
      .def("restore", &call<&Manager::restore, const Path&, Options>)
      .def("initialize", &call<&Manager::initialize, const Path&, Options>)
      .def("fresh", &call<&Manager::fresh>)
      .def("save", &call<&Manager::save, std::int64_t, const Metrics&, const SaveRequest&>)
      .def("save_async",
           &call<&Manager::save_async, std::int64_t, const Metrics&, const SaveRequest&>)
      .def("wait", &call<&Manager::wait>)
      .def("attach", &call<&Manager::attach, std::int64_t, const Metrics&>)
      .def("close", &call<&Manager::close>)
      .def("latest", &call<&Manager::latest>)
      .def("best", &call<&Manager::best>)
      .def("list", &call<&Manager::list>);
}

nb::dict load_parts(nb::handle parts, const Checkpoint& checkpoint, const RestoreOptions& options) {
  const std::vector<Part> all = parts_of(parts);
  RestoreReport report;
  {
    const Released released;
    report = load_into(all, checkpoint, options);
  }
  return fields_of(report);
}

}  // namespace

void bind_restoring(nb::module_& module) {
  nb::enum_<Form>(module, "Form")
      .value("free", Form::free)
      .value("tensors", Form::tensors)
      .value("weights", Form::weights)
      .value("optimizer", Form::optimizer);
  nb::class_<RestoreOptions>(module, "RestoreOptions").def(nb::new_(&restore_options));
  module.def("load_into", &load_parts);
  module.def("state_of", [](nb::handle parts) { return state_of(parts_of(parts)); });
  bind_manager(module);
}

}  // namespace ckpt::python
