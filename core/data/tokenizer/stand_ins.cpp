#include "core/data/tokenizer/stand_ins.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/io/utf8.h"

namespace halay::tokenizer {
namespace {

constexpr UCharCategory kCf = U_FORMAT_CHAR;
constexpr UCharCategory kLl = U_LOWERCASE_LETTER;
constexpr UCharCategory kLm = U_MODIFIER_LETTER;
constexpr UCharCategory kLo = U_OTHER_LETTER;
constexpr UCharCategory kLu = U_UPPERCASE_LETTER;
constexpr UCharCategory kMc = U_COMBINING_SPACING_MARK;
constexpr UCharCategory kMn = U_NON_SPACING_MARK;
constexpr UCharCategory kNd = U_DECIMAL_DIGIT_NUMBER;
constexpr UCharCategory kNo = U_OTHER_NUMBER;
constexpr UCharCategory kPd = U_DASH_PUNCTUATION;
constexpr UCharCategory kPo = U_OTHER_PUNCTUATION;
constexpr UCharCategory kSm = U_MATH_SYMBOL;
constexpr UCharCategory kSo = U_OTHER_SYMBOL;

/// PCRE2 takes this character for white space, which it has not been since Unicode 6.3.
constexpr char32_t kMongolianVowelSeparator = 0x180E;
/// Unicode 16 changed this character's category.
constexpr char32_t kAhomMedialRa = 0x1171E;

struct Change {
  char32_t first;
  char32_t last;
  UCharCategory category;
};

/// These are the two characters above, and all that Unicode 15.0, 15.1 and 16.0 added.
constexpr std::array<Change, 128> kChanges{
    {{0x00897, 0x00897, kMn}, {0x00CF3, 0x00CF3, kMc}, {0x00ECE, 0x00ECE, kMn},
     {0x0180E, 0x0180E, kCf}, {0x01B4E, 0x01B4F, kPo}, {0x01B7F, 0x01B7F, kPo},
     {0x01C89, 0x01C89, kLu}, {0x01C8A, 0x01C8A, kLl}, {0x02427, 0x02429, kSo},
     {0x02FFC, 0x02FFF, kSo}, {0x031E4, 0x031E5, kSo}, {0x031EF, 0x031EF, kSo},
     {0x0A7CB, 0x0A7CC, kLu}, {0x0A7CD, 0x0A7CD, kLl}, {0x0A7DA, 0x0A7DA, kLu},
     {0x0A7DB, 0x0A7DB, kLl}, {0x0A7DC, 0x0A7DC, kLu}, {0x105C0, 0x105F3, kLo},
     {0x10D40, 0x10D49, kNd}, {0x10D4A, 0x10D4D, kLo}, {0x10D4E, 0x10D4E, kLm},
     {0x10D4F, 0x10D4F, kLo}, {0x10D50, 0x10D65, kLu}, {0x10D69, 0x10D6D, kMn},
     {0x10D6E, 0x10D6E, kPd}, {0x10D6F, 0x10D6F, kLm}, {0x10D70, 0x10D85, kLl},
     {0x10D8E, 0x10D8F, kSm}, {0x10EC2, 0x10EC4, kLo}, {0x10EFC, 0x10EFF, kMn},
     {0x1123F, 0x11240, kLo}, {0x11241, 0x11241, kMn}, {0x11380, 0x11389, kLo},
     {0x1138B, 0x1138B, kLo}, {0x1138E, 0x1138E, kLo}, {0x11390, 0x113B5, kLo},
     {0x113B7, 0x113B7, kLo}, {0x113B8, 0x113BA, kMc}, {0x113BB, 0x113C0, kMn},
     {0x113C2, 0x113C2, kMc}, {0x113C5, 0x113C5, kMc}, {0x113C7, 0x113CA, kMc},
     {0x113CC, 0x113CD, kMc}, {0x113CE, 0x113CE, kMn}, {0x113CF, 0x113CF, kMc},
     {0x113D0, 0x113D0, kMn}, {0x113D1, 0x113D1, kLo}, {0x113D2, 0x113D2, kMn},
     {0x113D3, 0x113D3, kLo}, {0x113D4, 0x113D5, kPo}, {0x113D7, 0x113D8, kPo},
     {0x113E1, 0x113E2, kMn}, {0x116D0, 0x116E3, kNd}, {0x1171E, 0x1171E, kMc},
     {0x11B00, 0x11B09, kPo}, {0x11BC0, 0x11BE0, kLo}, {0x11BE1, 0x11BE1, kPo},
     {0x11BF0, 0x11BF9, kNd}, {0x11F00, 0x11F01, kMn}, {0x11F02, 0x11F02, kLo},
     {0x11F03, 0x11F03, kMc}, {0x11F04, 0x11F10, kLo}, {0x11F12, 0x11F33, kLo},
     {0x11F34, 0x11F35, kMc}, {0x11F36, 0x11F3A, kMn}, {0x11F3E, 0x11F3F, kMc},
     {0x11F40, 0x11F40, kMn}, {0x11F41, 0x11F41, kMc}, {0x11F42, 0x11F42, kMn},
     {0x11F43, 0x11F4F, kPo}, {0x11F50, 0x11F59, kNd}, {0x11F5A, 0x11F5A, kMn},
     {0x1342F, 0x1342F, kLo}, {0x13439, 0x1343F, kCf}, {0x13440, 0x13440, kMn},
     {0x13441, 0x13446, kLo}, {0x13447, 0x13455, kMn}, {0x13460, 0x143FA, kLo},
     {0x16100, 0x1611D, kLo}, {0x1611E, 0x16129, kMn}, {0x1612A, 0x1612C, kMc},
     {0x1612D, 0x1612F, kMn}, {0x16130, 0x16139, kNd}, {0x16D40, 0x16D42, kLm},
     {0x16D43, 0x16D6A, kLo}, {0x16D6B, 0x16D6C, kLm}, {0x16D6D, 0x16D6F, kPo},
     {0x16D70, 0x16D79, kNd}, {0x18CFF, 0x18CFF, kLo}, {0x1B132, 0x1B132, kLo},
     {0x1B155, 0x1B155, kLo}, {0x1CC00, 0x1CCEF, kSo}, {0x1CCF0, 0x1CCF9, kNd},
     {0x1CD00, 0x1CEB3, kSo}, {0x1D2C0, 0x1D2D3, kNo}, {0x1DF25, 0x1DF2A, kLl},
     {0x1E030, 0x1E06D, kLm}, {0x1E08F, 0x1E08F, kMn}, {0x1E4D0, 0x1E4EA, kLo},
     {0x1E4EB, 0x1E4EB, kLm}, {0x1E4EC, 0x1E4EF, kMn}, {0x1E4F0, 0x1E4F9, kNd},
     {0x1E5D0, 0x1E5ED, kLo}, {0x1E5EE, 0x1E5EF, kMn}, {0x1E5F0, 0x1E5F0, kLo},
     {0x1E5F1, 0x1E5FA, kNd}, {0x1E5FF, 0x1E5FF, kPo}, {0x1F6DC, 0x1F6DC, kSo},
     {0x1F774, 0x1F776, kSo}, {0x1F77B, 0x1F77F, kSo}, {0x1F7D9, 0x1F7D9, kSo},
     {0x1F8B2, 0x1F8BB, kSo}, {0x1F8C0, 0x1F8C1, kSo}, {0x1FA75, 0x1FA77, kSo},
     {0x1FA87, 0x1FA89, kSo}, {0x1FA8F, 0x1FA8F, kSo}, {0x1FAAD, 0x1FAAF, kSo},
     {0x1FABB, 0x1FABF, kSo}, {0x1FAC6, 0x1FAC6, kSo}, {0x1FACE, 0x1FACF, kSo},
     {0x1FADA, 0x1FADC, kSo}, {0x1FADF, 0x1FADF, kSo}, {0x1FAE8, 0x1FAE9, kSo},
     {0x1FAF7, 0x1FAF8, kSo}, {0x1FBCB, 0x1FBEF, kSo}, {0x2B739, 0x2B739, kLo},
     {0x2EBF0, 0x2EE5D, kLo}, {0x31350, 0x323AF, kLo}}};

bool is_settled(char32_t character) {
  std::array<std::uint8_t, U_MAX_VERSION_LENGTH> age{};
  u_charAge(static_cast<UChar32>(character), age.data());
  return age[0] > 0 && age[0] <= 14 && character != kMongolianVowelSeparator &&
         character != kAhomMedialRa;
}

char32_t last_of_plane(char32_t character) { return character <= 0xFFFF ? 0xFFFF : 0x1FFFF; }

std::array<char32_t, kChanges.size()> find_stand_ins() {
  std::array<char32_t, kChanges.size()> found{};
  for (std::size_t row = 0; row < kChanges.size(); ++row) {
    char32_t other = last_of_plane(kChanges[row].first);
    while (other > 0 && (u_charType(static_cast<UChar32>(other)) != kChanges[row].category ||
                         !is_settled(other)))
      --other;
    found[row] = other;
  }
  return found;
}

}  // namespace

char32_t stand_in_for(char32_t character) {
  if (character < 0x800 || is_settled(character)) return character;
  const auto* change = std::partition_point(
      kChanges.begin(), kChanges.end(), [&](const Change& each) { return each.last < character; });
  // The last code point of a plane will never be assigned.
  if (change == kChanges.end() || change->first > character) return last_of_plane(character);
  static const auto stand_ins = find_stand_ins();
  return stand_ins[change - kChanges.begin()];
}

std::string_view with_stand_ins(std::string_view text, std::string& buffer) {
  buffer.clear();
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (static_cast<unsigned char>(text[at]) < 0xE0) continue;
    const utf8::Character character = utf8::first_of(text.substr(at));
    const char32_t other = stand_in_for(character.code);
    if (other == character.code) continue;
    if (buffer.empty()) buffer = text;
    buffer.replace(at, character.bytes, utf8::text_of(other));
  }
  return buffer.empty() ? text : buffer;
}

}  // namespace halay::tokenizer
