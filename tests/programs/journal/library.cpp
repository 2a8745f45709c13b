// Files and chance through C++'s standard library.
#include "case.h"

#include <dalsegno.h>
#include <sys/mman.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <set>
#include <thread>
#include <vector>

namespace fs = std::filesystem;

static void streams() {
    std::fstream table("table." + std::to_string(rank), std::ios::in | std::ios::out | std::ios::trunc);
    table << 1000000 << std::endl;
    EACH_STEP {
        long tally = 0;
        MUST(table.seekg(0) >> tally);
        MUST(table.seekp(0) << tally + step << std::flush);
        MUST(table.seekp(0, std::ios::end) << tally << std::endl);
        if (rank) continue;
        std::ofstream("log", std::ios::app) << tally << '\n';
        std::cout << std::ifstream("log", std::ios::ate).tellg() << std::endl;
    }
}

static void filesystem() {
    EACH_STEP if (!rank) {
        fs::path folder = fs::path("runs") / std::to_string(100 + step);
        MUST(fs::create_directories(folder / "data"));
        std::ofstream("out", std::ios::app) << step << '\n';
        fs::copy_file("out", folder / "draft");
        fs::rename(folder / "draft", folder / "data/out");
        fs::resize_file(folder / "data/out", fs::file_size("out") - 1);
        fs::create_symlink("data/out", folder / "latest");
        std::set<fs::path> kept(fs::directory_iterator("runs"), {});
        if (kept.size() > 3) std::cout << *kept.begin() << ' ' << fs::remove_all(*kept.begin()) << std::endl;
    }
}

// It never flushes. Its streams are opened in start-up and after it, and are moved and swapped.
static void checkpoints() {
    static int step;
    auto name = [](const char *stem) { return stem + std::to_string(rank); };
    std::ofstream early(name("early.")), swapped;
    std::wofstream wide(name("wide."));
    early << "start-up\n";
    MUST(!dalsegno_protect_file(name("protected.").c_str()));
    int restored;
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_restore(&restored));
    std::vector<std::ofstream> moved;
    for (const char *stem : {"first.", "second.", "third."}) moved.emplace_back(name(stem), std::ios::app);
    swapped.swap(moved[2]);
    std::ofstream guarded(name("protected."), std::ios::app);
    while (step < STEPS) {
        for (std::ofstream *stream : {&early, &moved[0], &moved[1], &swapped, &guarded}) *stream << step << '\n';
        wide << step << L'\n';
        if (step == 3) std::thread([&] { early << "from a thread" << std::endl; }).join();
        if (step % 14 == 0) moved[1].flush();
        end_step(step++);
        MUST(step % 10 || !dalsegno_checkpoint());
    }
}

// Another thread writes all the time, and no checkpoint may touch its stream.
static void checkpoints_beside_a_writer() {
    static int step;
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_restore(nullptr));
    std::ofstream out("frames." + std::to_string(rank));
    std::atomic<bool> is_done{false};
    long frames = 0;
    std::thread writer([&] {
        for (std::string block(2000, 'x'); !is_done && frames < 20000; frames++) out << "frame\n" << block;
    });
    EACH_STEP MUST(!dalsegno_checkpoint());
    is_done = true;
    writer.join(), out.close();
    MUST(fs::file_size("frames." + std::to_string(rank)) == frames * 2006ul);
}

// Its memory goes without its destructor having run.
static void abandoned_stream() {
    static int step;
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_restore(nullptr));
    std::ofstream *before = new std::ofstream;
    void *arena = mmap(nullptr, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    (new (arena) std::ofstream("arena"))->close();
    MUST(!munmap(arena, MIB));
    delete before;
    MUST(!dalsegno_checkpoint());
}

// By default this may use the processor's own generator, which makes no call.
static void random_device() {
    std::random_device device;
    EACH_STEP {
        unsigned seeds[] = {device(), std::random_device()()};
        TELL(seeds);
    }
}

static void named_random_device() {
    std::random_device device("/dev/urandom");
    EACH_STEP {
        unsigned seed = device();
        TELL(seed);
    }
}

int main(int, char **argv) {
    start();
    CASE(streams);
    CASE(filesystem);
    CASE(checkpoints);
    CASE(checkpoints_beside_a_writer);
    CASE(abandoned_stream);
    CASE(random_device);
    CASE(named_random_device);
    return finish();
}
