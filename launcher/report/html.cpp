#include "launcher/report/html.h"

#include "core/base/text.h"

namespace halay::report {

std::string Html::escape(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (std::string_view("<>&\"'").find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return escaped;
}

Html table(const std::vector<std::string>& headings, const Html& rows) {
  Html head;
  for (const std::string& heading : headings) head.add("<th>{}</th>", heading);
  return Html().add(
      "<div class='scroll'><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
      head, rows);
}

}  // namespace halay::report
