cmake_minimum_required(VERSION 3.18)
project(jnn_host CXX)

# Point CMAKE_PREFIX_PATH at ONNX Runtime: Microsoft's archive, or a conda environment.
find_path(ORT_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_library(jnn detector.cpp)
target_compile_features(jnn PUBLIC cxx_std_17)
target_include_directories(jnn PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(jnn SYSTEM PUBLIC ${ORT_INCLUDE})
target_link_libraries(jnn PUBLIC ${ORT_LIBRARY})
# conda's build needs the C++ library that lies beside it, which may be newer than the system's.
get_filename_component(ORT_FOLDER ${ORT_LIBRARY} DIRECTORY)
target_link_directories(jnn PUBLIC ${ORT_FOLDER})

add_executable(jnn-find find.cpp)
target_link_libraries(jnn-find PRIVATE jnn)
