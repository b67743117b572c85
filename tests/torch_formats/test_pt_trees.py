"""Trees that PyTorch saves come back from `ckpt convert` as they were."""

import collections
import io
import pickle
import random
import struct
import zipfile

import pytest
import torch
from support.trees import assert_same_tree, tensor_bytes

TYPED = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
UNTYPED = (
    "uint16 uint32 uint64 complex32 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
    " float8_e8m0fnu float4_e2m1fn_x2"
)
SCALARS = [None, True, False, 0, -1, 255, 256, 65536, 2**31, -(2**31) - 1, 2**63, -(2**200), 1.5]
SCALARS += [float("nan"), -0.0, "", "text", "\n\0é\U0001f600\ud800", "x" * 300, 3 + 4j]
SCALARS += [b"\0\xff\x80a", bytes(range(256)) * 20, bytearray(b"\xfe"), {1, "a"}, set()]
SCALARS += [torch.float16, torch.Size([2, 3]), torch.device("cuda", 1)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def random_tensor(rng, names):
    dtype = getattr(torch, rng.choice(names.split()))
    shape = [rng.choice([1, 2, 3, 7]) for _ in range(rng.randrange(5))]
    data = bytearray(rng.randbytes(torch.Size(shape).numel() * dtype.itemsize))
    raw = torch.frombuffer(data, dtype=torch.uint8)
    tensor = (raw & 1 if dtype is torch.bool else raw.clone()).view(dtype).reshape(shape)
    if dtype is torch.float4_e2m1fn_x2:  # PyTorch cannot copy it.
        return tensor
    for _ in range(rng.randrange(3) if shape else 0):
        axis = rng.randrange(tensor.dim())
        cut = (slice(None),) * axis + (slice(rng.randrange(2), None, rng.randrange(1, 3)),)
        tensor = rng.choice([tensor.movedim(axis, 0), tensor[cut], tensor.expand(2, *tensor.shape)])
    return tensor


def random_tree(rng, names, depth=4):
    def items():
        return [random_tree(rng, names, depth - 1) for _ in range(rng.randrange(6))]

    def entries():
        return [(rng.choice([i, str(i), f"a/b.{i}", (i, "t")]), v) for i, v in enumerate(items())]

    makers = [lambda: rng.choice(SCALARS), lambda: random_tensor(rng, names)]
    if depth > 0:
        makers += [items, lambda: tuple(items()), lambda: dict(entries())]
        makers += [lambda: collections.OrderedDict(entries())]
    return rng.choice(makers)()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_generated_trees(rewritten, protocol, zipped):
    rng = random.Random(2 * protocol + zipped)
    tree = [random_tree(rng, f"{TYPED} {UNTYPED}") for _ in range(60)]
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    assert_same_tree(rewritten(tree, **options), tree)


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_plain_pickles(converted, tmp_path, protocol):
    rng = random.Random(protocol)
    tree = [random_tree(rng, TYPED) for _ in range(20)] + [torch.randn(5000)]
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(tree, protocol))
    assert_same_tree(torch.load(converted(tmp_path / "plain.pkl", "pt")), tree)


def test_several_pickles_in_a_row_are_a_list(converted, tmp_path):
    (tmp_path / "two.pkl").write_bytes(pickle.dumps({"a": 1}) + pickle.dumps("b"))
    assert torch.load(converted(tmp_path / "two.pkl", "pt")) == [{"a": 1}, "b"]


def test_python_2_spellings(converted, tmp_path):
    pairs = b"]((U\x01aI01\nl(U\x01bU\x02\xff\xfeleX\x00\x00\x00\x000"
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02ccollections\nOrderedDict\n" + pairs + b"\x85R.")
    expected = collections.OrderedDict(a=True, b=b"\xff\xfe")
    assert_same_tree(torch.load(converted(tmp_path / "old.pkl", "pt")), expected)


@pytest.mark.parametrize("through", [[], ["ckz"], ["npz"]])
def test_training_state(rewritten, through):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 400), torch.nn.BatchNorm1d(400))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 3, 5])
    model(torch.randn(4, 300)).sum().backward()
    optimizer.step()
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    tree = {name: part.state_dict() for name, part in parts.items()}
    tree |= {"rng": torch.get_rng_state(), "parameters": dict(model.named_parameters())}
    assert_same_tree(rewritten(tree, through=through), tree)


def test_ties_are_kept_and_stored_once(saved, converted):
    weight = torch.randn(100, 100)
    tree = [weight, weight, weight.detach(), weight[1:].t(), weight[1:].t(), weight[2:].t()]
    path = converted(saved(tree), "pt")
    loaded = torch.load(path)
    assert_same_tree(loaded, tree)
    assert loaded[0] is loaded[1] is not loaded[2]
    pointers = [tensor.data_ptr() for tensor in loaded]
    assert [pointers.index(pointer) for pointer in pointers] == [0, 0, 0, 3, 3, 5]
    assert path.stat().st_size < 3.1 * weight.nbytes


def test_large_views(rewritten):
    whole = torch.randn(700, 900)
    tree = [whole.t(), whole[100:], whole[:, 5], whole.view(7, 100, 30, 30).permute(0, 2, 3, 1)]
    assert_same_tree(rewritten(tree), tree)


def test_lazy_conjugation_and_negation(rewritten):
    values = torch.randn(3, 4, dtype=torch.complex64)
    tree = [values, values.conj(), values.clone().conj().imag, values.conj().t()._neg_view()]
    tree.append(torch.arange(-3, 4)._neg_view())
    assert_same_tree(rewritten(tree), tree)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
def test_sparse_tensors(rewritten, layout):
    dense = torch.randn(4, 6).relu()
    blocks = (2, 2) if layout == "bsr" else None
    sparse = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)
    loaded = rewritten(sparse, through=["ckz"])
    assert loaded.layout == sparse.layout
    assert torch.equal(loaded.to_dense(), dense)


def test_quantized_tensors(rewritten):
    values = torch.randn(3, 5)
    tree = [
        torch.quantize_per_tensor(values, 0.1, 3, dtype)
        for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
    ]
    tree.append(tree[0].t())
    for zero_points, dtype in ((torch.arange(3), torch.qint8), (torch.rand(3), torch.quint8)):
        tree.append(torch.quantize_per_channel(values, torch.rand(3) + 1, zero_points, 0, dtype))
    expected = torch.load(io.BytesIO(serialized(tree)))
    for actual, tensor in zip(rewritten(tree, through=["ckz"]), expected, strict=True):
        assert (actual.dtype, actual.qscheme()) == (tensor.dtype, tensor.qscheme())
        assert torch.equal(actual.dequantize(), tensor.dequantize())


def serialized(tree):
    torch.save(tree, buffer := io.BytesIO())
    return buffer.getvalue()


def test_meta_tensors_storages_and_attributes(rewritten):
    parameter = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    parameter.note = {"extra": torch.zeros(1)}
    tree = {
        "meta": torch.nn.Parameter(torch.empty(2, 10**10, dtype=torch.half, device="meta")),
        "storage": torch.arange(3.0).storage(),
        "parameter": parameter,
        "buffer": torch.nn.Buffer(torch.ones(3), persistent=False),
        "nested": torch.nested.nested_tensor([torch.ones(2), torch.zeros(3)]),
        "bits": torch.arange(4, dtype=torch.int16).view(torch.bits16),
    }
    loaded = rewritten(tree, through=["ckz"])
    meta = loaded["meta"]
    assert (type(meta), meta.is_meta, meta.requires_grad) == (torch.nn.Parameter, True, True)
    assert (meta.dtype, meta.shape) == (torch.half, (2, 10**10))
    assert loaded["storage"].tolist() == [0, 1, 2]
    assert_same_tree(loaded["parameter"], parameter)
    assert_same_tree(loaded["parameter"].note, parameter.note)
    assert isinstance(loaded["buffer"], torch.nn.Buffer)
    assert not loaded["buffer"].persistent
    assert [row.tolist() for row in loaded["nested"]] == [[1, 1], [0, 0, 0]]
    assert_same_tree(loaded["bits"], tree["bits"])


def rezip(source, target, change=lambda name, data: data, **options):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", **options) as new:
        new.comment = b"zipped again"
        for name in reversed(old.namelist()):
            with new.open(name, "w", force_zip64=True) as record:
                record.write(change(name, old.read(name)))
    return target


def test_deflated_archive(saved, converted, tmp_path):
    large = torch.randn(500, 400)
    tree = [large, large.t(), large[7], torch.zeros(300_000), torch.arange(5), torch.empty(0)]
    path = rezip(saved(tree), tmp_path / "deflated.pt", compression=zipfile.ZIP_DEFLATED)
    assert_same_tree(torch.load(converted(path, "pt"), mmap=True), tree)


def test_big_endian_archive(saved, converted, tmp_path):
    dtypes = [torch.int8, torch.half, torch.float32, torch.int64, torch.complex64, torch.uint16]
    tree = [torch.arange(1, 13).to(dtype).view(3, 4).t() for dtype in dtypes]

    def swap(name, data):
        if "/data/" not in name:
            return b"big" if name.endswith("byteorder") else data
        dtype = dtypes[int(name.rsplit("/")[-1])]
        width = dtype.itemsize // (2 if dtype.is_complex else 1)
        return b"".join(data[at : at + width][::-1] for at in range(0, len(data), width))

    path = rezip(saved(tree), tmp_path / "big.pt", swap)
    assert_same_tree(torch.load(converted(path, "pt")), tree)


def test_what_we_write_is_aligned_and_has_real_crcs(saved, converted):
    tree = {"x" * size: torch.randn(size**3) for size in (0, 1, 5, 70)}
    path = converted(saved(tree), "pt")
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        for number, tensor in enumerate(tree.values()):
            record = archive.getinfo(f"archive/data/{number}")
            lengths = struct.unpack_from("<HH", data, record.header_offset + 26)
            start = record.header_offset + 30 + sum(lengths)
            assert start % 64 == 0
            descriptor = struct.pack("<4sI", b"PK\7\10", record.CRC)
            assert data[start:].startswith(tensor_bytes(tensor) + descriptor)


def test_pipes_and_threads_do_not_change_the_bytes(ckpt, saved, converted):
    source = saved([torch.randn(400_000), torch.randn(3)])
    piped = ckpt("convert", "-", "-", "--to", "pt", input=source.read_bytes(), text=False).stdout
    for threads in (1, 5):
        assert converted(source, "pt", options=["--threads", threads]).read_bytes() == piped


def test_more_records_than_16_bits_count(converted, tmp_path):
    count = 66_000
    entries = ",".join(
        f'"{i}":{{"dtype":"U8","shape":[1],"data_offsets":[{i},{i + 1}]}}' for i in range(count)
    )
    header = f"{{{entries}}}".encode()
    data = random.Random(0).randbytes(count)
    (tmp_path / "many.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    reader = torch._C.PyTorchFileReader(str(converted(tmp_path / "many.safetensors", "pt", "pt")))
    assert reader.get_record(f"data/{count - 1}") == data[-1:]


def test_metadata_is_carried(converted, tmp_path):
    from safetensors import safe_open
    from safetensors.torch import save_file

    save_file({"w": torch.ones(2)}, tmp_path / "a.safetensors", {"author": "me"})
    for carrier in ("pt", "npz"):
        with safe_open(converted(tmp_path / "a.safetensors", carrier, "safetensors"), "pt") as file:
            assert file.metadata()["author"] == "me"
