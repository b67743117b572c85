#include <ckpt/writer.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "container/archive.h"
#include "container/sequence.h"
#include "core/fail.h"
#include "io/input.h"

namespace ckpt {

using namespace container;

class Reader::State {
 public:
  // `path` is empty for a mere stream.
  State(std::unique_ptr<InputStream> input, const io::Path& path) {
    const std::string name = input->name();
    std::string head(kFileHeaderSize, '\0');
    head.resize(io::read_fully(*input, mutable_bytes_of(head)));
    const Features features = naming_file(name, [&] { return parse_file_header(head); });
    input = io::rejoin(std::move(head), std::move(input));
    if (features.references || features.base) {
      const std::optional<io::Status> status = path.empty() ? std::nullopt : io::status_of(path);
      if (io::is_file(status)) path_ = path;
      whole_file_ = path_.empty() ? io::spool(*input, {}) : io::file_source(io::File::open(path));
      input = io::stream_of(whole_file_, name);
    }
    sequence_ = std::make_shared<Sequence>(std::move(input), io::Path());
    checkpoint_ = {.root = tree_.root(), .metadata = sequence_->metadata()};
  }

  const Checkpoint& checkpoint() const { return checkpoint_; }

  std::optional<Item> next() {
    if (whole_file_ && sequence_) switch_to_random_access();
    while (queue_.empty()) {
      const std::optional<Fragment> fragment =
          sequence_ ? sequence_->next_fragment(tree_) : std::nullopt;
      if (!fragment) {
        tree_.finish();
        if (checkpoint_.audit) checkpoint_.audit();
        return std::nullopt;
      }
      checkpoint_.root = tree_.root();
      enqueue(*fragment);
    }
    Item item{std::move(queue_.front())};
    queue_.pop_front();
    if (const SourcePtr& source = item.tensor().source) {
      const auto [first, is_first] = first_paths_.try_emplace(source.get(), item.path);
      if (!is_first) item.tied_to = first->second;
      if (sequence_) sequence_->forget_before(Sequence::number_of(*source));
    }
    return item;
  }

 private:
  void switch_to_random_access() {
    const std::string name = sequence_->name();
    checkpoint_ =
        naming_file(name, [&] { return open(whole_file_, name, path_, {.thorough = true}); });
    sequence_.reset();
    enqueue({{}, checkpoint_.root});
  }

  void enqueue(const Fragment& fragment) {
    std::vector<NamedTensor> found = tensors(fragment.value);
    if (sequence_) {
      std::ranges::stable_sort(found, {}, [](const NamedTensor& named) {
        return named.tensor().source ? Sequence::number_of(*named.tensor().source) : 0;
      });
    }
    const std::string prefix = fragment.path();
    for (const auto& [path, node] : found) queue_.push_back({join_path(prefix, path), node});
  }

  std::shared_ptr<Sequence> sequence_;
  // Set where references call for random access, which then replaces the sequence.
  SourcePtr whole_file_;
  io::Path path_;
  TreeBuilder tree_;
  Checkpoint checkpoint_;
  std::deque<NamedTensor> queue_;
  std::unordered_map<const Source*, std::string> first_paths_;
};

Reader::Reader(const std::filesystem::path& path)
    : state_(std::make_unique<State>(open_stream(path), path == "-" ? io::Path() : path)) {}

Reader::Reader(std::unique_ptr<InputStream> input)
    : state_(std::make_unique<State>(std::move(input), io::Path())) {}

Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

const Map& Reader::metadata() const { return state_->checkpoint().metadata; }
const Node& Reader::root() const { return state_->checkpoint().root; }
std::optional<Reader::Item> Reader::next() { return state_->next(); }

}  // namespace ckpt
