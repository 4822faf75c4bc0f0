// Runs a graph made by `jnn-export --standalone` through ONNX Runtime.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace jnn {

struct Detection {
  std::string name;
  int class_id;
  float confidence;
  std::array<float, 4> xyxy;
  std::array<float, 8> corners;  // x and y of the example's top left, top right, and so on
};

// Errors are thrown as std::exception. `detect` may be called from several threads.
class Detector {
 public:
  explicit Detector(const std::filesystem::path& graph, const Ort::SessionOptions& options = {});

  int width() const { return width_; }
  int height() const { return height_; }
  const std::vector<std::string>& names() const { return names_; }

  // `bgr` is packed rows of the size that the graph was exported for. The best box comes first.
  std::vector<Detection> detect(const std::uint8_t* bgr, int width, int height);

 private:
  Ort::Env env_;
  Ort::Session session_;
  int width_ = 0, height_ = 0;
  std::vector<std::string> names_;
};

}  // namespace jnn
