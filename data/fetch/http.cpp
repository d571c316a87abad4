#include "data/fetch/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <memory>

#include "runtime/base/require.h"

namespace lathe {
namespace {

constexpr long kConnectSeconds = 20;
constexpr long kStallSeconds = 60;

void* open_libcurl() {
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    if (void* handle = dlopen(name, RTLD_NOW)) return handle;
  }
  reject(
      "downloading needs libcurl.so.4, which cannot be loaded ({}); install libcurl, or fetch the data on another "
      "machine and copy its folder",
      dlerror());
}

struct Curl {
  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle, symbol);
    if (address == nullptr) reject("libcurl.so.4 lacks {}; install it again", symbol);
    return reinterpret_cast<Function*>(address);
  }

  void* handle = open_libcurl();
  CURL* (*init)() = find<CURL*()>("curl_easy_init");
  CURLcode (*set)(CURL*, CURLoption, ...) = find<CURLcode(CURL*, CURLoption, ...)>("curl_easy_setopt");
  CURLcode (*perform)(CURL*) = find<CURLcode(CURL*)>("curl_easy_perform");
  void (*cleanup)(CURL*) = find<void(CURL*)>("curl_easy_cleanup");
  const char* (*describe)(CURLcode) = find<const char*(CURLcode)>("curl_easy_strerror");
};

struct Transfer {
  const HttpHandlers& handlers;
  HttpResponse response{};
  bool was_redirected = false;
  std::string linked_tag{};
  bool was_declined = false;
  std::exception_ptr error{};

  // No exception may pass through libcurl, which is C.
  template <class Step>
  bool run_callback(const Step& step) {
    try {
      step();
    } catch (...) {
      error = std::current_exception();
    }
    return !error && !was_declined;
  }
};

void take_header(Transfer& transfer, std::string line) {
  HttpResponse& response = transfer.response;
  line.erase(line.find_last_not_of(" \t\r\n") + 1);
  if (line.starts_with("HTTP/")) {  // a redirect's response, or a proxy's, is forgotten
    transfer.was_redirected = transfer.was_redirected || response.status / 100 == 3;
    response = {};
    response.status = static_cast<int>(std::strtol(line.c_str() + std::min(line.find(' '), line.size()), nullptr, 10));
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    std::string name = line.substr(0, colon);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    response.headers[name] = line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
    if (name == "x-linked-etag") transfer.linked_tag = response.headers[name];
  }
}

size_t on_header(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  return transfer.run_callback([&] { take_header(transfer, {data, size}); }) ? size : 0;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  const auto hand_over = [&] { transfer.was_declined = !transfer.handlers.on_body(transfer.response, {data, size}); };
  return transfer.run_callback(hand_over) ? size : 0;
}

int on_progress(void* state, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  auto& transfer = *static_cast<Transfer*>(state);
  return transfer.run_callback(transfer.handlers.on_tick) ? 0 : 1;
}

HttpFailure classify(CURLcode code, const HttpResponse& response) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return HttpFailure::unreachable;
    case CURLE_OPERATION_TIMEDOUT:
      return response.status == 0 ? HttpFailure::unreachable : HttpFailure::interrupted;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return HttpFailure::permanent;
    default:
      return HttpFailure::interrupted;
  }
}

// libcurl itself reads the variables for proxies, but leaves those for certificates to its caller.
void configure(const Curl& curl, CURL* request) {
  curl.set(request, CURLOPT_USERAGENT, "lathe");
  curl.set(request, CURLOPT_FOLLOWLOCATION, 1L);
  curl.set(request, CURLOPT_MAXREDIRS, 10L);
#if LIBCURL_VERSION_NUM >= 0x075500
  curl.set(request, CURLOPT_PROTOCOLS_STR, "http,https");
#else
  curl.set(request, CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  curl.set(request, CURLOPT_NOSIGNAL, 1L);
  curl.set(request, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl.set(request, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(request, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl.set(request, CURLOPT_BUFFERSIZE, 512L << 10);
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    const char* file = std::getenv(variable);
    if (file != nullptr && *file != '\0') curl.set(request, CURLOPT_CAINFO, file);
  }
}

}  // namespace

HttpResponse http_get(const std::string& url, int64_t first_byte, const HttpHandlers& handlers) {
  static const Curl curl;
  Transfer transfer{handlers};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, void (*)(CURL*)> request(curl.init(), curl.cleanup);
  if (!request) throw std::runtime_error("libcurl cannot start");
  configure(curl, request.get());
  curl.set(request.get(), CURLOPT_URL, url.c_str());
  if (first_byte > 0) curl.set(request.get(), CURLOPT_RANGE, fmt::format("{}-", first_byte).c_str());
  curl.set(request.get(), CURLOPT_ERRORBUFFER, detail.data());
  curl.set(request.get(), CURLOPT_HEADERFUNCTION, &on_header);
  curl.set(request.get(), CURLOPT_WRITEFUNCTION, &on_body);
  curl.set(request.get(), CURLOPT_XFERINFOFUNCTION, &on_progress);
  curl.set(request.get(), CURLOPT_NOPROGRESS, 0L);
  for (const CURLoption state : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl.set(request.get(), state, &transfer);
  }

  const CURLcode code = curl.perform(request.get());
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (code != CURLE_OK && !transfer.was_declined) {
    transfer.response.failure = classify(code, transfer.response);
    transfer.response.cause = detail[0] != '\0' ? detail.data() : curl.describe(code);
  }
  const bool is_direct = transfer.linked_tag.empty() && !transfer.was_redirected;
  transfer.response.hub_tag = is_direct ? transfer.response.header("etag") : transfer.linked_tag;
  return transfer.response;
}

}  // namespace lathe
