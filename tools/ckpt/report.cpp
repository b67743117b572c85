#include "report.h"

#include <ckpt/json.h>
#include <ckpt/output.h>

#include <cstdio>
#include <filesystem>

#include "page_sources.h"

namespace ckpt::cli {
namespace {

void write_json(const Report& report, const std::function<void(std::string_view)>& write) {
  std::string opening = to_json(report.fields);
  opening.back() = ',';
  write(opening + "\"tensors\":[");
  for (std::size_t i = 0; i < report.tensor_count; ++i) {
    if (i > 0) write(",");
    write(to_json(report.tensor(i)));
  }
  write("]}\n");
}

}  // namespace

void print_json(const Report& report) {
  write_json(report,
             [](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); });
}

void require_replaceable_page(const std::string& path) {
  if (path == "-") throw Error(ErrorKind::mismatch, "--html takes the name of a file, not -");
  const std::filesystem::path extension = std::filesystem::path(path).extension();
  if (extension == ".html" || extension == ".htm") return;
  if (std::filesystem::is_regular_file(path) && !std::filesystem::is_empty(path)) {
    throw Error(ErrorKind::mismatch,
                "exists and may not be a page; give --html a name that ends in .html")
        .in_file(path);
  }
}

void write_page(const std::string& path, Page page, const Report& report) {
  const std::unique_ptr<OutputStream> file = create_file(path);
  const auto write = [&](std::initializer_list<std::string_view> texts) {
    for (const std::string_view text : texts) file->write(std::as_bytes(std::span(text)));
  };
  write({kPageHtml, "<style>\n", kPageCss,
         "</style>\n<script type=\"application/json\" id=\"report\">"});
  write_json(report, [&](std::string_view text) {
    // With no '<' in it, no text from a checkpoint can end the element.
    for (std::size_t end = 0; (end = text.find('<')) != text.npos; text.remove_prefix(end + 1)) {
      write({text.substr(0, end), "\\u003c"});
    }
    write({text});
  });
  write({"</script>\n<script>\n", kPageJs, page == Page::inspect ? kInspectJs : kDiffJs,
         "</script>\n"});
  file->commit();
}

}  // namespace ckpt::cli
