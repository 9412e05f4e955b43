#pragma once

// This header hides the differences between versions 2 and 3 of Catch2.
#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#define HALAY_SUBSTRING_MATCHER Catch::Matchers::ContainsSubstring
#else
#include <catch2/catch.hpp>
#define HALAY_SUBSTRING_MATCHER Catch::Matchers::Contains
#endif

#include <string>

namespace halay::test {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

inline auto mentions(const std::string& text) { return HALAY_SUBSTRING_MATCHER(text); }

}  // namespace halay::test
