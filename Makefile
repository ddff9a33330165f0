# Builds and installs libhashaccel.so, its plugins and headers, and the program.
#
#     make                       # as yourself
#     make install PREFIX=dir    # DESTDIR stages it
#
# LIBDIR is relative to PREFIX, so that the installed tree can be moved.

PREFIX ?= /usr/local
LIBDIR ?= lib
BACKENDS ?= cpu vulkan cuda
CARGO ?= cargo
PROFILE ?= release
CARGO_TARGET_DIR ?= target

built := $(CARGO_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
soname := libhashaccel.so.1
root := $(DESTDIR)$(PREFIX)
lib := $(root)/$(LIBDIR)
# From LIBDIR back to PREFIX.
up := $(shell echo '$(LIBDIR)' | sed 's|[^/][^/]*|..|g')
fill := sed -e 's|@VERSION@|$(version)|; s|@SONAME@|$(soname)|; s|@LIBDIR@|$(LIBDIR)|; s|@UP@|$(up)|'
build := $(CARGO) build --locked --profile $(PROFILE) --target-dir '$(CARGO_TARGET_DIR)'
has_cargo := $(shell command -v $(firstword $(CARGO)))

.PHONY: all install uninstall

# The program links the backends in. Built with it, the library would carry them too.
all:
	$(build) -p hashaccel-cli
	$(build) -p hashaccel-ffi $(BACKENDS:%=-p hashaccel-%-plugin)

# Under sudo there is often no cargo, and what `make` built is installed.
install: $(if $(has_cargo),all)
	@case '$(LIBDIR)' in /*) echo 'LIBDIR must be relative to PREFIX, as in lib64' >&2; exit 1;; esac
	install -d '$(root)/bin' '$(root)/include/hashaccel' '$(lib)/pkgconfig' '$(lib)/cmake/hashaccel'
	install -m 755 '$(built)/hashaccel' '$(root)/bin'
	install -m 755 '$(built)/libhashaccel.so' '$(lib)/$(soname)'
	ln -sf $(soname) '$(lib)/libhashaccel.so'
	install -m 755 $(BACKENDS:%='$(built)/libhashaccel_%.so') '$(lib)'
	install -m 644 ffi/include/hashaccel.h ffi/include/hashaccel.hpp '$(root)/include'
	install -m 644 ffi/include/hashaccel/*.hpp '$(root)/include/hashaccel'
	$(fill) ffi/install/hashaccel.pc.in >'$(lib)/pkgconfig/hashaccel.pc'
	$(fill) ffi/install/config.cmake.in >'$(lib)/cmake/hashaccel/hashaccel-config.cmake'
	$(fill) ffi/install/version.cmake.in >'$(lib)/cmake/hashaccel/hashaccel-config-version.cmake'
	chmod 644 '$(lib)/pkgconfig/hashaccel.pc' '$(lib)/cmake/hashaccel/'*

uninstall:
	rm -f '$(root)/bin/hashaccel' '$(root)/include/hashaccel.h' '$(root)/include/hashaccel.hpp'
	rm -f '$(lib)/$(soname)' '$(lib)/libhashaccel.so' $(BACKENDS:%='$(lib)/libhashaccel_%.so')
	rm -f '$(lib)/pkgconfig/hashaccel.pc'
	rm -rf '$(root)/include/hashaccel' '$(lib)/cmake/hashaccel'
