// Prints the boxes of each raw BGR frame on standard input:
//
//   ffmpeg -i clip.mp4 -f rawvideo -pix_fmt bgr24 - | jnn-find det.standalone.onnx
#include <iostream>

#include "detector.hpp"

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("give one standalone graph, and frames on standard input");
  jnn::Detector detector(arguments[1]);
  std::vector<std::uint8_t> frame(std::size_t{3} * detector.width() * detector.height());
  for (int index = 0; std::cin.read(reinterpret_cast<char*>(frame.data()), frame.size()); ++index) {
    for (const auto& found : detector.detect(frame.data(), detector.width(), detector.height())) {
      std::cout << index << '\t' << found.name << '\t' << found.confidence;
      for (const float end : found.xyxy) std::cout << '\t' << end;
      std::cout << std::endl;
    }
  }
  if (std::cin.gcount()) throw std::runtime_error("the last frame is cut short: check the frames' size");
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << '\n';
  return 1;
}
