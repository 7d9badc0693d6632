#include "binding/binding.h"

void exception_hook_update(void)
{
}
