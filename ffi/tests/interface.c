/* Devices through the C interface, with good and bad input. */
#include "check.h"

static void the_device_is_listed_with_its_plugin(const hashaccel_device* device) {
  hashaccel_device_info own = {.size = sizeof own}, info = own;
  OK(hashaccel_device_get_info(device, &own));
  HOLDS(own.kind != 0 && !own.reason && strstr(own.plugin, "libhashaccel_"));

  hashaccel_device_list* list;
  OK(hashaccel_device_list_create(&list));
  uint64_t length = hashaccel_device_list_length(list), matches = 0;
  for (uint64_t at = 0; at < length; ++at) {
    OK(hashaccel_device_list_get(list, at, &info));
    HOLDS(!info.label != !info.reason);
    matches += strcmp(info.name, own.name) == 0;
  }
  HOLDS(matches == 1);
  INVALID(hashaccel_device_list_get(list, length, &info), "entries");
  hashaccel_device_list_destroy(list);

  hashaccel_device* other = NULL;
  FAILS(hashaccel_device_open("tpu", &other), HASHACCEL_UNAVAILABLE, "`tpu`");
  INVALID(hashaccel_device_open("../cpu", &other), "not a device's name");
  INVALID(hashaccel_add_plugin_folder(""), "not a folder");
  HOLDS(other == NULL);
}

static void run(const hashaccel_device* device) { the_device_is_listed_with_its_plugin(device); }
