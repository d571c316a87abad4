// Sorts a matrix rule's units by shape, and feeds them to it in batches.
#include <algorithm>
#include <utility>

#include "optim/matrix/batch_size.h"
#include "optim/matrix_rule.h"
#include "runtime/device.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

class MatrixUpdater : public Updater {
 public:
  MatrixUpdater(const MatrixRule& rule, const UpdaterSetup& setup) : rule_(rule) {
    for (std::vector<Piece> rest = setup.pieces; !rest.empty();) {
      const ParamInfo& model = *rest[0].param;
      const std::vector<SlotSpec> slots = rule.slots(model);
      const auto others = std::stable_partition(rest.begin(), rest.end(), [&](const Piece& piece) {
        const ParamInfo& param = *piece.param;
        return param.rows() == model.rows() && param.cols() == model.cols() && param.is_matrix() == model.is_matrix() &&
               rule.slots(param) == slots;
      });
      add_class(setup, {rest.begin(), others}, slots);
      rest.erase(rest.begin(), others);
    }
  }

  void step(const Step& step) override {
    for (const auto& [shapes, unit_elements] : classes_) {
      const int64_t units = shapes.table.on_device().count;
      const int64_t batch_size = units_per_batch(shapes.table.device().kind(), thread_count(), unit_elements);
      for (int64_t first = 0; first < units; first += batch_size) {
        MatrixBatch batch(shapes, first, std::min(batch_size, units - first), step);
        batch.finish(rule_.direction(batch));
      }
    }
  }

  void append_state(std::vector<StateTensor>& state) const override {
    for (const SizedClass& sized : classes_) {
      for (const SlotStorage& slot : sized.shapes.slots) slot.append_state(state);
    }
  }

 private:
  struct SizedClass {
    ShapeClass shapes;
    int64_t unit_elements;
  };

  void add_class(const UpdaterSetup& setup, const std::vector<Piece>& pieces, const std::vector<SlotSpec>& slots) {
    SizedClass added{{pieces, SegmentTable(setup.device, pieces), {}, setup.compute},
                     working_elements(*pieces[0].param, slots)};
    for (const SlotSpec& slot : slots) {
      added.shapes.slots.emplace_back(setup, pieces, std::vector(pieces.size(), slot));
    }
    classes_.push_back(std::move(added));
  }

  const MatrixRule& rule_;
  std::vector<SizedClass> classes_;
};

}  // namespace

std::unique_ptr<Updater> MatrixRule::make_updater(const UpdaterSetup& setup) const {
  return std::make_unique<MatrixUpdater>(*this, setup);
}

}  // namespace lathe
