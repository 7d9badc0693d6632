#include "os/library.h"

#include <link.h>
#include <string.h>

typedef struct {
    uintptr_t address;
    uintptr_t other;
    const char *const *names;
    bool answer;
} question;

static bool holds(const struct dl_phdr_info *object, uintptr_t address)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            return true;
        }
    }
    return false;
}

static int compare_objects(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    question *asked = context;
    asked->answer = holds(object, asked->address) && holds(object, asked->other);
    return asked->answer;
}

bool library_holds_both(uintptr_t one, uintptr_t other)
{
    question asked = {.address = one, .other = other};
    dl_iterate_phdr(compare_objects, &asked);
    return asked.answer;
}

/* 0 if the dynamic section lacks it. */
static uintptr_t dynamic_value(const struct dl_phdr_info *object, Elf64_Sxword tag)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        const Elf64_Dyn *entry = (const Elf64_Dyn *)(object->dlpi_addr + segment->p_vaddr);
        for (; segment->p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag == tag) {
                return entry->d_un.d_val;
            }
        }
    }
    return 0;
}

/* glibc adds the load address to these, and musl does not. */
static const void *dynamic_table(const struct dl_phdr_info *object, Elf64_Sxword tag)
{
    uintptr_t value = dynamic_value(object, tag);
    uintptr_t address = holds(object, value) ? value : object->dlpi_addr + value;
    return value != 0 && holds(object, address) ? (const void *)address : NULL;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names != NULL && strcmp(name, *names) != 0) {
        names++;
    }
    return *names != NULL;
}

static bool relocations_import(const struct dl_phdr_info *object, Elf64_Sxword table_tag,
                               Elf64_Sxword size_tag, const char *const *names)
{
    const Elf64_Rela *relocations = dynamic_table(object, table_tag);
    const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *strings = dynamic_table(object, DT_STRTAB);
    if (relocations == NULL || symbols == NULL || strings == NULL) {
        return false;
    }
    size_t count = dynamic_value(object, size_tag) / sizeof *relocations;
    for (size_t i = 0; i < count; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (symbol != symbols && symbol->st_shndx == SHN_UNDEF &&
            is_among(strings + symbol->st_name, names)) {
            return true;
        }
    }
    return false;
}

static int search_imports(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    question *asked = context;
    if (!holds(object, asked->address)) {
        return false;
    }
    asked->answer = relocations_import(object, DT_JMPREL, DT_PLTRELSZ, asked->names) ||
                    relocations_import(object, DT_RELA, DT_RELASZ, asked->names);
    return true;
}

bool library_may_call(uintptr_t address, const char *const *names)
{
    question asked = {.address = address, .names = names, .answer = true};
    dl_iterate_phdr(search_imports, &asked);
    return asked.answer;
}
