// The models that record.py and record_families.py saved with transformers, and what it computed from them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "model/hugging_face/import.h"
#include "model/transformer.h"
#include "tests/ranks/cluster.h"

namespace lathe {

std::filesystem::path fixture(const std::string& name);
// One of the case's expected values: logits, loss, total or grad_norm.
std::vector<float> recorded(const std::string& name, const std::string& key);
// Every tensor in a folder, as stored. The key is its name and shape.
std::map<std::string, std::vector<float>> tensors_in(const std::filesystem::path& folder);

// A folder's model on the CPU, with the balancing loss in transformers' form.
struct ImportedModel {
  explicit ImportedModel(const std::filesystem::path& folder);

  HfConfig config;
  Weights weights;
  Transformer model;
};

// Shards begin and end anywhere, even within a row of a matrix that is stored transposed or in fp8.
void expect_any_range_reads_alike(const std::filesystem::path& folder);

// The first batch of a case's tokens, or with a `shift` of 1 its targets.
Tensor first_batch(const std::string& name, int shift = 0);

class HfWorkspace : public Cluster {
 protected:
  void SetUp() override {}

  // Copies a case to source/ and its tokens to tokens.bin, and makes tiny.yaml train it as record.py did.
  void use_fixture(const std::string& name);
  // Gives source/config.json other values: `entries` is as in "a": 1, "b": null.
  void change_config(const std::string& entries) const;
};

}  // namespace lathe
