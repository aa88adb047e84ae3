// A main program over Stan's model_base. It answers binary requests from worker.py, and holds no statistics.
//
// Every integer on the pipes is 64 bits wide, and text and arrays follow their length. A request is read to
// its end before the reply begins, so neither side can block the other. The worker ends when its input does.

#include <stan/io/json/json_data.hpp>
#include <stan/io/validate_dims.hpp>
#include <stan/math/prim/core/init_threadpool_tbb.hpp>
#include <stan/model/model_base.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>

stan::model::model_base& new_model(stan::io::var_context& data, unsigned int seed, std::ostream* messages);

namespace {

using Model = stan::model::model_base;
using Sizes = std::vector<size_t>;
using Names = std::vector<std::string>;

enum Request : int64_t { OPEN, CLOSE, COLUMN_NAMES, LOG_DENSITY, WRITE, UNCONSTRAIN };

FILE* replies;

template <typename T>
void read_into(T* values, size_t count) {
  if (count > 0 && std::fread(values, sizeof(T), count, stdin) != count) std::_Exit(0);
}

int64_t read_integer() {
  int64_t value;
  read_into(&value, 1);
  return value;
}

template <typename Container>
Container read_array() {
  Container values;
  values.resize(read_integer());
  read_into(values.data(), values.size());
  return values;
}

Eigen::MatrixXd read_points() {  // one point a column
  const int64_t count = read_integer();
  Eigen::MatrixXd points(read_integer(), count);
  read_into(points.data(), points.size());
  return points;
}

template <typename T>
void send(const T* values, size_t count) {
  if (count > 0 && std::fwrite(values, sizeof(T), count, replies) != count) std::_Exit(0);
}

void send_integer(int64_t value) { send(&value, 1); }

template <typename Container>
void send_array(const Container& values) {
  send_integer(values.size());
  send(values.data(), values.size());
}

// Data, first index fastest. Tuples and complex numbers come as JSON, so that Stan itself lays them out.
class Data : public stan::io::var_context {
 public:
  explicit Data(const Data* fallback) : fallback_(fallback) {
    for (int64_t count = read_integer(); count > 0; --count) {
      Array& array = arrays_[read_array<std::string>()];
      array.is_integer = read_integer();
      array.shape = read_array<Sizes>();
      if (array.is_integer) {
        array.integers = read_array<std::vector<int>>();
      } else {
        array.reals = read_array<std::vector<double>>();
      }
    }
    std::istringstream text(read_array<std::string>());
    try {
      json_ = std::make_unique<stan::json::json_data>(text);
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
  }

  void check() const {
    if (!json_) throw std::invalid_argument(failure_);
    if (fallback_) fallback_->check();
  }

  bool contains_r(const std::string& name) const override { return find(name) || rest(name).contains_r(name); }

  bool contains_i(const std::string& name) const override {
    return find(name) ? find(name)->is_integer : rest(name).contains_i(name);
  }

  std::vector<double> vals_r(const std::string& name) const override {
    const Array* array = find(name);
    if (!array) return rest(name).vals_r(name);
    if (array->is_integer) return {array->integers.begin(), array->integers.end()};
    return array->reals;
  }

  std::vector<int> vals_i(const std::string& name) const override {
    return find(name) ? find(name)->integers : rest(name).vals_i(name);
  }

  std::vector<std::complex<double>> vals_c(const std::string& name) const override {
    return rest(name).vals_c(name);
  }

  Sizes dims_r(const std::string& name) const override {
    return find(name) ? find(name)->shape : rest(name).dims_r(name);
  }

  Sizes dims_i(const std::string& name) const override { return dims_r(name); }
  void names_r(Names&) const override {}  // models never list their data
  void names_i(Names&) const override {}

  // As in CmdStan, a variable with no elements may be absent, or empty in any shape.
  void validate_dims(const std::string& stage, const std::string& name, const std::string& type,
                     const Sizes& declared) const override {
    if (is_empty(declared) && (!contains_r(name) || is_empty(dims_r(name)))) return;
    stan::io::validate_dims(*this, stage, name, type, declared);
  }

 private:
  struct Array {
    bool is_integer;
    Sizes shape;
    std::vector<int> integers;
    std::vector<double> reals;
  };

  static bool is_empty(const Sizes& shape) { return std::count(shape.begin(), shape.end(), 0) > 0; }

  const Array* find(const std::string& name) const {
    const auto found = arrays_.find(name);
    return found == arrays_.end() ? nullptr : &found->second;
  }

  const stan::io::var_context& rest(const std::string& name) const {
    if (fallback_ && !json_->contains_r(name)) return *fallback_;
    return *json_;
  }

  const Data* fallback_;
  std::map<std::string, Array> arrays_;
  std::unique_ptr<stan::json::json_data> json_;
  std::string failure_;
};

// Reply with Stan's message, or with an empty one and then the model's dimension and variables.
std::unique_ptr<Model> open_model(const Data& data, unsigned int seed) {
  Data overridden(&data);
  std::unique_ptr<Model> model;
  try {
    overridden.check();
    model.reset(&new_model(overridden, seed, nullptr));
  } catch (const std::exception& error) {
    send_array(std::string(error.what()) + "\n");
    return nullptr;
  }
  send_array(std::string());
  send_integer(model->num_params_r());
  Names parameters, with_transformed, names;
  std::vector<Sizes> shapes;
  model->get_param_names(parameters, false, false);
  model->get_param_names(with_transformed, true, false);
  model->get_param_names(names, true, true);
  model->get_dims(shapes, true, true);
  std::string lines;  // a variable's name, block and shape on each
  for (size_t i = 0; i < names.size(); ++i) {
    lines += names[i] + " " + std::to_string((i >= parameters.size()) + (i >= with_transformed.size()));
    for (size_t side : shapes[i]) lines += " " + std::to_string(side);
    lines += "\n";
  }
  send_array(lines);
  return model;
}

void column_names(const Model& model) {
  Names names;
  if (read_integer()) {
    model.constrained_param_names(names, true, true);
  } else {
    model.unconstrained_param_names(names, false, false);
  }
  std::string text;
  for (const std::string& name : names) text += name + " ";
  send_array(text);
}

// Reply with `width` numbers a point, NaN where Stan rejects it, and then with Stan's last message.
template <typename Function>
void for_each_point(size_t width, Function evaluate) {
  const Eigen::MatrixXd points = read_points();
  Eigen::VectorXd point, row(width);
  std::string failure;
  for (Eigen::Index k = 0; k < points.cols(); ++k) {
    point = points.col(k);
    try {
      evaluate(point, row);
    } catch (const std::exception& error) {
      failure = error.what();
      row.setConstant(width, stan::math::NOT_A_NUMBER);
    }
    send(row.data(), width);
  }
  send_array(failure);
}

void log_density(const Model& model) {
  const bool jacobian = read_integer(), constants = read_integer(), gradient = read_integer();
  for_each_point(1 + gradient * model.num_params_r(), [&](Eigen::VectorXd& point, Eigen::VectorXd& row) {
    if (constants && !gradient) {
      row[0] = jacobian ? model.log_prob_jacobian(point, nullptr) : model.log_prob(point, nullptr);
      return;
    }
    // Dropping constants needs autodiff types even without a gradient: to Stan, every double is constant.
    stan::math::nested_rev_autodiff scope;
    Eigen::Matrix<stan::math::var, -1, 1> x = point;
    stan::math::var value =
        constants ? (jacobian ? model.log_prob_jacobian(x, nullptr) : model.log_prob(x, nullptr))
                  : (jacobian ? model.log_prob_propto_jacobian(x, nullptr) : model.log_prob_propto(x, nullptr));
    row[0] = value.val();
    if (!gradient) return;
    value.grad();
    row.tail(x.size()) = x.adj();
  });
}

void write_variables(const Model& model) {
  const bool transformed = read_integer(), generated = read_integer();
  // This stream is neither that of transformed data, which is 0, nor that of any chain.
  stan::rng_t random = stan::services::util::create_rng(read_integer(), 1 << 30);
  const Sizes starts = read_array<Sizes>(), lengths = read_array<Sizes>();
  Eigen::VectorXd values;
  for_each_point(read_integer(), [&](Eigen::VectorXd& point, Eigen::VectorXd& row) {
    model.write_array(random, point, values, transformed, generated, nullptr);
    for (size_t i = 0, filled = 0; i < starts.size(); filled += lengths[i++]) {
      row.segment(filled, lengths[i]) = values.segment(starts[i], lengths[i]);
    }
  });
}

void unconstrain(const Model& model) {
  for_each_point(model.num_params_r(), [&](Eigen::VectorXd& values, Eigen::VectorXd& row) {
    model.unconstrain_array(values, row, nullptr);
  });
}

}  // namespace

int main() {
  // Whatever the model prints, even from a user's C++, must stay out of the replies.
  replies = fdopen(dup(STDOUT_FILENO), "wb");
  dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
  stan::math::init_threadpool_tbb(1);

  const unsigned int seed = read_integer();
  const Data data(nullptr);
  std::map<int64_t, std::unique_ptr<Model>> models;
  while (true) {
    const int64_t request = read_integer(), id = read_integer();
    switch (request) {
      case OPEN: models[id] = open_model(data, seed); break;
      case CLOSE: models.erase(id); break;
      case COLUMN_NAMES: column_names(*models.at(id)); break;
      case LOG_DENSITY: log_density(*models.at(id)); break;
      case WRITE: write_variables(*models.at(id)); break;
      case UNCONSTRAIN: unconstrain(*models.at(id)); break;
    }
    std::fflush(replies);
  }
}
