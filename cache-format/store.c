#include "cache-format/store.h"

#include "base/memory.h"
#include "cache-format/access.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION_KEY "version"

// Later versions may add tables.
enum { MAX_TABLES = 16, FREE_PAGES_TABLE = 0 };

// Two headers, and the list of tables.
enum { PAGES_BESIDE_TABLES = 3 };

// Most kernels keep the page tables of dropped pages, 2 MiB for each GiB that was read, and dropping pages
// walks them all each time. A new map has none.
enum { READS_BETWEEN_MAPS = 256 };

static const char *const table_names[TABLE_COUNT] = {"meta", "lists", "latents", "texts", "files"};

struct Store {
    const char *folder;
    Access access;
    MDB_env *env;
    MDB_dbi tables[TABLE_COUNT];
    pthread_mutex_t mutex; // LMDB may move its map only while this process has no transaction
    void *map;             // NULL until a read shows where it is
    size_t map_bytes;
    int64_t reads;
    int map_failure; // LMDB unmaps before it maps anew, so after a failure there is no map
};

struct Transaction {
    Store *store;
    MDB_txn *txn;
    bool read_only, map_full;
};

static bool check(const Store *store, int code, Error *error) {
    if (code == MDB_SUCCESS)
        return true;
    const char *remedy = "check the folder and its disk";
    if (code == ENOSPC || code == EDQUOT || code == EFBIG)
        remedy = "free some disk space and run the command again, or give another --cache";
    else if (code == EIO) // also LMDB's name for a write that stopped short
        remedy = "its disk is full, over quota or failing: free some space and run the command again";
    else if (code == EACCES || code == EPERM || code == EROFS)
        remedy = "check its permissions, or give another --cache";
    else if (code == ENODEV || code == ENOLCK || code == ENOSYS || code == EOPNOTSUPP)
        remedy = "its volume cannot map or lock files: " VOLUME_REMEDY;
    else if (code == ENOMEM)
        remedy = "raise the limit on address space (ulimit -v)";
    else if (code == MDB_INVALID || code == MDB_CORRUPTED || code == MDB_PAGE_NOTFOUND ||
             code == MDB_VERSION_MISMATCH || code == MDB_INCOMPATIBLE)
        remedy = "it is damaged or not a cache: copy it again, or give another --cache";
    return fail(error, "cache %s: %s; %s", store->folder, mdb_strerror(code), remedy);
}

// LMDB does not tell where its map is, and dropping pages of any other mapping would destroy them.
static void find_map(Store *store, const void *inside) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (!store->map && getline(&line, &capacity, maps) > 0) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        if (start <= (uintptr_t)inside && (uintptr_t)inside < end) {
            store->map = (char *)inside - ((uintptr_t)inside - start);
            store->map_bytes = end - start;
        }
    }
    (void)fclose(maps);
}

// A size of 0 takes the one that another process set.
static int resize_map(Store *store, size_t bytes) {
    store->map = NULL;
    store->map_failure = mdb_env_set_mapsize(store->env, bytes);
    return store->map_failure;
}

// Maps the file anew, at its size or a larger one.
static bool remap(Store *store, bool grow, Error *error) {
    MDB_envinfo info;
    mdb_env_info(store->env, &info);
    size_t more = grow ? (size_t)min_i64((int64_t)info.me_mapsize, 16 * GIB) : 0;
    return check(store, resize_map(store, info.me_mapsize + more), error);
}

static bool reads_as_writer(const Store *store) {
    return store->access.uses_lock_file && !store->access.is_listed_reader;
}

static bool run_once(Transaction *transaction, StoreAction action, void *context, Error *error) {
    Store *store = transaction->store;
    unsigned flags = transaction->read_only && !reads_as_writer(store) ? MDB_RDONLY : 0;
    if (!check(store, store->map_failure, error) ||
        (transaction->read_only && ++store->reads % READS_BETWEEN_MAPS == 0 && !remap(store, false, error)))
        return false;
    int code = mdb_txn_begin(store->env, NULL, flags, &transaction->txn);
    while (code == MDB_MAP_RESIZED && (code = resize_map(store, 0)) == MDB_SUCCESS)
        code = mdb_txn_begin(store->env, NULL, flags, &transaction->txn);
    if (!check(store, code, error))
        return false;
    if (!action(transaction, context, error)) {
        mdb_txn_abort(transaction->txn);
        return false;
    }
    code = mdb_txn_commit(transaction->txn); // a reader commits too, which keeps the tables that it opened
    transaction->map_full = code == MDB_MAP_FULL;
    return check(store, code, error);
}

static bool run(Store *store, bool read_only, StoreAction action, void *context, Error *error) {
    pthread_mutex_lock(&store->mutex);
    access_lock(&store->access, !read_only);
    Transaction transaction;
    bool ok;
    do {
        transaction = (Transaction){.store = store, .read_only = read_only};
        ok = run_once(&transaction, action, context, error);
    } while (!ok && transaction.map_full && remap(store, true, error));
    access_unlock(&store->access, !read_only);
    if (store->map) // so that no page of the file stays resident
        madvise(store->map, store->map_bytes, MADV_DONTNEED);
    pthread_mutex_unlock(&store->mutex);
    return ok;
}

bool store_view(Store *store, StoreAction action, void *context, Error *error) {
    return run(store, true, action, context, error);
}

bool store_change(Store *store, StoreAction action, void *context, Error *error) {
    return run(store, false, action, context, error);
}

static MDB_val to_lmdb(Bytes bytes) {
    return (MDB_val){(size_t)bytes.size, (void *)bytes.data};
}

bool store_get(Transaction *transaction, Table table, Bytes key, Bytes *value, Error *error) {
    Store *store = transaction->store;
    MDB_val name = to_lmdb(key), found;
    int code = mdb_get(transaction->txn, store->tables[table], &name, &found);
    *value = (Bytes){0};
    if (code != MDB_SUCCESS)
        return code == MDB_NOTFOUND || check(store, code, error);
    if (!store->map && transaction->read_only) // a writer's values may be on the heap
        find_map(store, found.mv_data);
    *value = (Bytes){found.mv_data, (int64_t)found.mv_size};
    return true;
}

// In the data file; -1 if the map's place is not known.
static off_t file_offset(const Store *store, const void *data) {
    return store->map ? (const char *)data - (const char *)store->map : -1;
}

void store_prefetch(const Transaction *transaction, Bytes part) {
    const Store *store = transaction->store;
    if (store->map && part.size)
        (void)posix_fadvise(store->access.data, file_offset(store, part.data), part.size,
                            POSIX_FADV_WILLNEED);
}

void store_copy(const Transaction *transaction, Bytes part, void *to) {
    const Store *store = transaction->store;
    if (pread(store->access.data, to, (size_t)part.size, file_offset(store, part.data)) != part.size)
        memcpy(to, part.data, (size_t)part.size);
}

bool store_get_hash(Transaction *transaction, Bytes key, Hash *hash, bool *found, Error *error) {
    Bytes value;
    bool ok = store_get(transaction, TABLE_META, key, &value, error);
    *found = value.size == sizeof *hash;
    *hash = *found ? *(const Hash *)value.data : (Hash){0};
    return ok;
}

typedef struct {
    Bytes key;
    Hash *hash;
    bool *found;
} HashLookup;

static bool get_hash_action(Transaction *transaction, void *context, Error *error) {
    const HashLookup *lookup = context;
    return store_get_hash(transaction, lookup->key, lookup->hash, lookup->found, error);
}

bool store_view_hash(Store *store, Bytes key, Hash *hash, bool *found, Error *error) {
    return store_view(store, get_hash_action, &(HashLookup){key, hash, found}, error);
}

bool store_put(Transaction *transaction, Table table, Bytes key, Bytes value, bool *changed, Error *error) {
    Bytes old;
    if (!store_get(transaction, table, key, &old, error))
        return false;
    if (old.data && old.size == value.size && memcmp(old.data, value.data, (size_t)value.size) == 0)
        return true;
    if (changed)
        *changed = true;
    MDB_val name = to_lmdb(key), data = to_lmdb(value);
    int code = mdb_put(transaction->txn, transaction->store->tables[table], &name, &data, 0);
    transaction->map_full = code == MDB_MAP_FULL;
    return check(transaction->store, code, error);
}

bool store_remove_others(Transaction *transaction, Table table, const HashMap *kept, int64_t *removed,
                         Error *error) {
    Store *store = transaction->store;
    MDB_cursor *cursor;
    if (!check(store, mdb_cursor_open(transaction->txn, store->tables[table], &cursor), error))
        return false;
    MDB_val key;
    int code;
    while ((code = mdb_cursor_get(cursor, &key, NULL, MDB_NEXT)) == MDB_SUCCESS) {
        if (key.mv_size != sizeof(Hash) || hash_map_has(kept, *(const Hash *)key.mv_data))
            continue;
        code = mdb_cursor_del(cursor, 0);
        if (code != MDB_SUCCESS)
            break;
        ++*removed;
    }
    mdb_cursor_close(cursor);
    transaction->map_full = code == MDB_MAP_FULL;
    return code == MDB_NOTFOUND || check(store, code, error);
}

int64_t store_file_bytes(const Store *store) {
    struct stat file;
    return fstat(store->access.data, &file) == 0 ? file.st_size : 0;
}

static bool sum_used_bytes(Transaction *transaction, void *context, Error *error) {
    Store *store = transaction->store;
    int64_t *bytes = context;
    for (int i = 0; i < TABLE_COUNT; i++) {
        MDB_stat tree;
        if (!check(store, mdb_stat(transaction->txn, store->tables[i], &tree), error))
            return false;
        size_t pages = tree.ms_branch_pages + tree.ms_leaf_pages + tree.ms_overflow_pages;
        *bytes += (int64_t)((pages + (i == 0 ? PAGES_BESIDE_TABLES : 0)) * tree.ms_psize);
    }
    return true;
}

bool store_used_bytes(Store *store, int64_t *bytes, Error *error) {
    *bytes = 0;
    return store_view(store, sum_used_bytes, bytes, error);
}

bool store_copy_compact(Store *store, int fd, Error *error) {
    return check(store, mdb_env_copyfd2(store->env, fd, MDB_CP_COMPACT), error);
}

static sigjmp_buf read_past_the_end;

static void on_bus_error(int signal) {
    (void)signal;
    siglongjmp(read_past_the_end, 1);
}

static size_t count_free_pages_from(MDB_cursor *cursor, size_t first) {
    size_t count = 0;
    MDB_val key, pages;
    while (mdb_cursor_get(cursor, &key, &pages, MDB_NEXT) == MDB_SUCCESS) {
        size_t length, page; // a value is a length and that many page numbers, unaligned
        memcpy(&length, pages.mv_data, sizeof length);
        for (size_t i = 1; i <= length && i < pages.mv_size / sizeof page; i++) {
            memcpy(&page, (const char *)pages.mv_data + i * sizeof page, sizeof page);
            count += page >= first;
        }
    }
    return count;
}

// 0 if the list of free pages itself lies past the end of the file.
static size_t try_count_free_pages_from(MDB_cursor *cursor, size_t first) {
    struct sigaction guard = {.sa_handler = on_bus_error}, previous;
    sigaction(SIGBUS, &guard, &previous);
    volatile size_t count = 0;
    if (sigsetjmp(read_past_the_end, 1) == 0)
        count = count_free_pages_from(cursor, first);
    sigaction(SIGBUS, &previous, NULL);
    return count;
}

// Reading a half-copied cache would end in SIGBUS. A sound file may also stop before its last page, because
// LMDB does not write a page that the same transaction freed; then all that is missing is on the free list.
static bool check_length(Transaction *transaction, void *context, Error *error) {
    (void)context;
    Store *store = transaction->store;
    MDB_envinfo info;
    MDB_stat tree;
    mdb_env_info(store->env, &info);
    mdb_env_stat(store->env, &tree);
    int64_t bytes = store_file_bytes(store);
    size_t present = (size_t)bytes / tree.ms_psize, needed = info.me_last_pgno + 1;
    // Only a read transaction shows the free list. The process that has this one's id has made the check.
    if (present >= needed || reads_as_writer(store) || info.me_last_txnid != mdb_txn_id(transaction->txn))
        return true;
    MDB_cursor *cursor;
    if (!check(store, mdb_cursor_open(transaction->txn, FREE_PAGES_TABLE, &cursor), error))
        return false;
    size_t unused = try_count_free_pages_from(cursor, present);
    mdb_cursor_close(cursor);
    return unused >= needed - present ||
           fail(error,
                "cache %s: " DATA_FILE " is cut short (%" PRId64 " of %zu bytes); copy it again, or remove "
                "the cache and run dit-bucket",
                store->folder, bytes, needed * tree.ms_psize);
}

static bool is_blank(const Transaction *transaction) {
    MDB_dbi root;
    MDB_stat stat;
    return mdb_dbi_open(transaction->txn, NULL, 0, &root) == MDB_SUCCESS &&
           mdb_stat(transaction->txn, root, &stat) == MDB_SUCCESS && stat.ms_entries == 0;
}

// 0 if it has none.
static bool read_version(Transaction *transaction, uint32_t *version, Error *error) {
    Bytes value;
    *version = 0;
    if (!store_get(transaction, TABLE_META, bytes_of_text(VERSION_KEY), &value, error))
        return false;
    if (value.data && value.size == sizeof *version)
        memcpy(version, value.data, sizeof *version);
    return true;
}

bool store_raise_version(Transaction *transaction, uint32_t version, Error *error) {
    uint32_t stored;
    if (!read_version(transaction, &stored, error))
        return false;
    return stored >= version || store_put(transaction, TABLE_META, bytes_of_text(VERSION_KEY),
                                          (Bytes){&version, sizeof version}, NULL, error);
}

static bool open_table(Transaction *transaction, Table table, unsigned flags, Error *error) {
    Store *store = transaction->store;
    int code = mdb_dbi_open(transaction->txn, table_names[table], flags, &store->tables[table]);
    return check(store, code == MDB_NOTFOUND ? MDB_INVALID : code, error);
}

static bool create_tables(Transaction *transaction, void *context, Error *error) {
    (void)context;
    if (!is_blank(transaction))
        return true;
    for (Table table = 0; table < TABLE_COUNT; table++)
        if (!open_table(transaction, table, MDB_CREATE, error))
            return false;
    return store_raise_version(transaction, CACHE_FIRST_VERSION, error);
}

static bool open_tables(Transaction *transaction, void *context, Error *error) {
    (void)context;
    Store *store = transaction->store;
    if (is_blank(transaction))
        return fail_no_cache(store->folder, error);
    uint32_t version;
    if (!open_table(transaction, TABLE_META, 0, error) || !read_version(transaction, &version, error))
        return false;
    if (version == 0)
        return check(store, MDB_INVALID, error);
    if (version > CACHE_FORMAT_VERSION)
        return fail(error,
                    "cache %s has format version %" PRIu32
                    ", and this dit reads up to version %d; update dit, or "
                    "prepare another --cache",
                    store->folder, version, CACHE_FORMAT_VERSION);
    for (Table table = TABLE_META + 1; table < TABLE_COUNT; table++)
        if (!open_table(transaction, table, 0, error))
            return false;
    return true;
}

static bool open_environment(Store *store, CacheMode mode, Error *error) {
    unsigned flags =
        MDB_NOTLS | (mode == CACHE_READ ? MDB_RDONLY : 0) | (store->access.uses_lock_file ? 0 : MDB_NOLOCK);
    int dead_readers;
    // Opening writes a new file's headers, and reads those of an old one.
    access_lock(&store->access, mode == CACHE_CREATE);
    // Without a size of ours, LMDB takes the file's own, or 1 MiB for a new one.
    bool ok = check(store, mdb_env_create(&store->env), error) &&
              check(store, mdb_env_set_maxdbs(store->env, MAX_TABLES), error) &&
              check(store, mdb_env_set_maxreaders(store->env, MAX_READERS), error) &&
              check(store, mdb_env_open(store->env, store->folder, flags, 0666), error) &&
              check(store, mdb_reader_check(store->env, &dead_readers), error);
    access_unlock(&store->access, mode == CACHE_CREATE);
    return ok;
}

Store *store_open(const char *folder, CacheMode mode, Error *error) {
    Store *store = NEW(Store, 1);
    store->folder = folder;
    pthread_mutex_init(&store->mutex, NULL);
    if (access_begin(&store->access, folder, mode, error) && open_environment(store, mode, error) &&
        store_view(store, check_length, NULL, error) &&
        (mode != CACHE_CREATE || store_change(store, create_tables, NULL, error)) &&
        store_view(store, open_tables, NULL, error))
        return store;
    store_close(store);
    return NULL;
}

void store_close(Store *store) {
    if (!store)
        return;
    if (store->env)
        mdb_env_close(store->env);
    access_end(&store->access);
    pthread_mutex_destroy(&store->mutex);
    free(store);
}
