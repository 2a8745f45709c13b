/* Looks into one loaded ELF object. dlsym cannot: it needs a handle, and taking one would run the
 * object's constructors. */
#ifndef OBJECT_H
#define OBJECT_H

#include <link.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const char *soname, *names;
    const ElfW(Dyn) * dynamic;
    const ElfW(Sym) * symbols;
    const uint32_t *gnu_hash, *old_hash;
} Object;

static inline Object read_object(const struct dl_phdr_info *info) {
    Object object = {.soname = ""};
    const ElfW(Dyn) *entry = NULL, *soname = NULL;
    for (int i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC) entry = (void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
    for (object.dynamic = entry; entry && entry->d_tag != DT_NULL; entry++) {
        /* The loader relocates these in place only where they are writable. */
        ElfW(Addr) value = entry->d_un.d_ptr;
        void *address = (void *)(value < info->dlpi_addr ? value + info->dlpi_addr : value);
        if (entry->d_tag == DT_STRTAB) object.names = address;
        if (entry->d_tag == DT_SYMTAB) object.symbols = address;
        if (entry->d_tag == DT_GNU_HASH) object.gnu_hash = address;
        if (entry->d_tag == DT_HASH) object.old_hash = address;
        if (entry->d_tag == DT_SONAME) soname = entry;
    }
    if (soname && object.names) object.soname = object.names + soname->d_un.d_val;
    return object;
}

static inline int is_definition(const Object *object, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && !strcmp(object->names + symbol->st_name, name);
}

static inline const ElfW(Sym) *definition(const Object *object, const char *name) {
    if (!object->names || !object->symbols) return NULL;
    if (!object->gnu_hash) {
        for (uint32_t index = 0; object->old_hash && index < object->old_hash[1]; index++)
            if (is_definition(object, index, name)) return &object->symbols[index];
        return NULL;
    }
    uint32_t bucket_count = object->gnu_hash[0], first = object->gnu_hash[1], filter_words = object->gnu_hash[2];
    const uint32_t *buckets = object->gnu_hash + 4 + filter_words * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
    const uint32_t *chain = buckets + bucket_count;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index && index >= first; index++) {
        if (is_definition(object, index, name)) return &object->symbols[index];
        /* The lowest bit ends a chain. */
        if (chain[index - first] & 1) break;
    }
    return NULL;
}

#endif
