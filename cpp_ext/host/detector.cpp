#include "detector.hpp"

#include <algorithm>
#include <stdexcept>

namespace jnn {
namespace {

Ort::Env quiet_environment() {
  Ort::Env env(ORT_LOGGING_LEVEL_ERROR, "jnn");
  env.DisableTelemetryEvents();
  return env;
}

std::string size_text(int width, int height) {
  return std::to_string(width) + "x" + std::to_string(height);
}

}  // namespace

Detector::Detector(const std::filesystem::path& graph, const Ort::SessionOptions& options)
    : env_(quiet_environment()), session_(env_, graph.c_str(), options) {
  Ort::AllocatorWithDefaultOptions allocator;
  const auto metadata = session_.GetModelMetadata();
  while (const auto name = metadata.LookupCustomMetadataMapAllocated(
             ("name." + std::to_string(names_.size())).c_str(), allocator))
    names_.emplace_back(name.get());
  if (names_.empty())
    throw std::runtime_error(graph.string() + " holds no queries: make it with jnn-export --standalone");
  const auto shape = session_.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  height_ = static_cast<int>(shape.at(0));
  width_ = static_cast<int>(shape.at(1));
}

std::vector<Detection> Detector::detect(const std::uint8_t* bgr, int width, int height) {
  if (width != width_ || height != height_)
    throw std::invalid_argument("the frame is " + size_text(width, height) + " and the graph takes " +
                                size_text(width_, height_) + ": export it with that --frame-size");
  const std::int64_t shape[] = {height, width, 3};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto frame = Ort::Value::CreateTensor(host, const_cast<std::uint8_t*>(bgr),
                                              std::size_t{3} * width * height, shape, 3);
  const char* inputs[] = {"frame"};
  const char* outputs[] = {"count", "class_id", "confidence", "xyxy", "corners"};
  const auto results = session_.Run(Ort::RunOptions{}, inputs, &frame, 1, outputs, 5);

  std::vector<Detection> found(*results[0].GetTensorData<std::int32_t>());
  for (std::size_t n = 0; n < found.size(); ++n) {
    found[n].class_id = results[1].GetTensorData<std::int32_t>()[n];
    found[n].name = names_.at(found[n].class_id);
    found[n].confidence = results[2].GetTensorData<float>()[n];
    std::copy_n(results[3].GetTensorData<float>() + 4 * n, 4, found[n].xyxy.begin());
    std::copy_n(results[4].GetTensorData<float>() + 8 * n, 8, found[n].corners.begin());
  }
  return found;
}

}  // namespace jnn
