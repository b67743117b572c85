// Writes torch.save's zip format. Each source becomes one storage, so ties are kept.
#include "core/fail.h"
#include "formats/dtypes.h"
#include "formats/numpy/pickled.h"
#include "formats/storage/view.h"
#include "formats/torch/extras.h"
#include "formats/torch/modules.h"
#include "formats/torch/names.h"
#include "formats/torch/torch.h"
#include "formats/zip/writer.h"

namespace ckpt::formats::torch {
namespace {

using pickle::Op;
using pickle::Pickler;

constexpr std::string_view kUtils = "torch._utils";

std::string record_name(std::string_view name) { return fmt::format("archive/{}", name); }

const Node* attribute(const Tensor& tensor, const char* key) {
  return tensor.attributes.is(Kind::map) ? tensor.attributes.find(key) : nullptr;
}

bool has_flag(const Tensor& tensor, const char* key) {
  const Node* flag = attribute(tensor, key);
  return flag && *flag == true;
}

bool requires_grad(const Tensor& tensor) {
  const DTypeClass type_class = info(tensor.dtype).type_class;
  return has_flag(tensor, "requires_grad") &&
         (type_class == DTypeClass::real || type_class == DTypeClass::complex);
}

Tensor in_pytorch_terms(Tensor tensor) {
  pair_up_float4(tensor);
  if (info(tensor.dtype).bits < 8 && info(tensor.dtype).type_class == DTypeClass::real) {
    fail(ErrorKind::unsupported, "PyTorch cannot hold this {} tensor; leave it out with --exclude",
         name(tensor.dtype));
  }
  return tensor;
}

Pickler& add_no_hooks(Pickler& pickler) {
  return pickler.global("collections", "OrderedDict").op(Op::empty_tuple).op(Op::reduce);
}

void add_quantization(Pickler& pickler, const Tensor& tensor) {
  const Node* quantization = attribute(tensor, "quantization");
  if (!quantization) {
    fail(ErrorKind::unsupported,
         "PyTorch cannot hold a {} tensor that has no scale; leave it out with --exclude",
         name(tensor.dtype));
  }
  pickler.op(Op::mark).global("torch", (*quantization)["scheme"].as_text());
  pickler.save((*quantization)["scale"]).save((*quantization)["zero_point"]);
  if (const Node* axis = quantization->find("axis")) pickler.save(*axis);
  pickler.op(Op::tuple);
}

class TensorSaver {
 public:
  void save(Pickler& pickler, const Tensor& tensor) {
    if (tensor.attributes.is(Kind::map) && numpy::is_numpy_value(tensor)) {
      numpy::save_value(pickler, tensor);
    } else if (tensor.source && has_flag(tensor, "storage")) {
      add_storage(pickler, tensor);
    } else if (has_flag(tensor, "parameter")) {
      add_parameter(pickler, in_pytorch_terms(tensor));
    } else {
      add_tensor(pickler, in_pytorch_terms(tensor), requires_grad(tensor),
                 attribute(tensor, "state"));
    }
  }

  std::vector<zip::Member> take_storages() { return std::move(members_); }

 private:
  struct Storage {
    std::size_t key;
    DType dtype;
  };

  void add_parameter(Pickler& pickler, const Tensor& tensor) {
    const Node* state = attribute(tensor, "state");
    pickler.begin_call(kUtils, state ? "_rebuild_parameter_with_state" : "_rebuild_parameter");
    add_tensor(pickler, tensor, false, nullptr);
    add_no_hooks(pickler.boolean(requires_grad(tensor)));
    if (state) pickler.save(*state);
    pickler.end_call();
  }

  void add_tensor(Pickler& pickler, const Tensor& tensor, bool gradient, const Node* state) {
    const Node* subclass = attribute(tensor, "class");
    if (!subclass && !state) {
      add_arguments(pickler.global(kUtils, function_for(tensor)), tensor, gradient);
      pickler.op(Op::reduce);
      return;
    }
    pickler.begin_call("torch._tensor", "_rebuild_from_type_v2")
        .global(kUtils, function_for(tensor));
    if (subclass) {
      pickler.save(*subclass);
    } else {
      pickler.global("torch", "Tensor");
    }
    add_arguments(pickler, tensor, gradient);
    pickler.save(state ? *state : Node()).end_call();
  }

  // The first tensor on a storage gives it its type.
  const Storage& storage_of(const Tensor& tensor) {
    const DType dtype = storage_class_of(tensor.dtype) ? tensor.dtype : DType::uint8;
    const auto [entry, is_new] =
        storages_.try_emplace(tensor.source.get(), Storage{members_.size(), dtype});
    if (is_new) {
      members_.push_back({record_name(fmt::format("data/{}", members_.size())), {tensor.source}});
    }
    return entry->second;
  }

  std::string_view function_for(const Tensor& tensor) {
    if (!tensor.source) return "_rebuild_meta_tensor_no_storage";
    if (info(tensor.dtype).type_class == DTypeClass::quantized) return "_rebuild_qtensor";
    return storage_of(tensor).dtype == tensor.dtype ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3";
  }

  void add_arguments(Pickler& pickler, const Tensor& tensor, bool gradient) {
    pickler.op(Op::mark);
    if (tensor.source) {
      add_storage(pickler, tensor).integer(0);
    } else {
      pickler.global("torch", name(tensor.dtype));
    }
    pickler.counts(tensor.shape).counts(storage::row_major_strides(tensor.shape));
    const std::string_view function = function_for(tensor);
    if (function == "_rebuild_qtensor") add_quantization(pickler, tensor);
    pickler.boolean(gradient);
    if (tensor.source) add_no_hooks(pickler);
    if (function == "_rebuild_tensor_v3") pickler.global("torch", name(tensor.dtype));
    pickler.op(Op::tuple);
  }

  Pickler& add_storage(Pickler& pickler, const Tensor& tensor) {
    const Storage& storage = storage_of(tensor);
    pickler.op(Op::mark).text("storage").global("torch", *storage_class_of(storage.dtype));
    pickler.text(std::to_string(storage.key)).text("cpu");
    return pickler.save(tensor.source->size() / storage_unit(storage.dtype))
        .op(Op::tuple)
        .op(Op::persistent);
  }

  std::unordered_map<const Source*, Storage> storages_;
  std::vector<zip::Member> members_;
};

}  // namespace

void write(const Checkpoint& checkpoint, OutputStream& output, const SaveOptions& options) {
  TensorSaver saver;
  bool has_extras = !checkpoint.metadata.empty();
  const auto save = [&](Pickler& pickler, const Tensor& tensor) {
    has_extras = has_extras || has_foreign_attributes(tensor);
    saver.save(pickler, tensor);
  };
  std::vector<zip::Member> head{
      {record_name("data.pkl"), Pickler::dump(restore_modules(checkpoint.root), save)},
      {record_name("byteorder"), {own("little")}},
      {record_name("version"), {own("3\n")}}};
  if (has_extras) head.push_back({record_name(kExtrasRecord), {own(encode_extras(checkpoint))}});
  std::vector<zip::Member> members = saver.take_storages();
  members.insert(members.begin(), head.begin(), head.end());
  zip::write(members, output, options.work);
}

}  // namespace ckpt::formats::torch
