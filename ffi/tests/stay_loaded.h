/* For leak checks. Once a driver is unloaded, all that its globals held would seem lost.
 */
#ifdef __cplusplus
extern "C" int dlclose(void*) noexcept { return 0; }
#else
int dlclose(void* library) { return (void)library, 0; }
#endif
