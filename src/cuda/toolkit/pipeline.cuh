/* A ring of stages in shared memory, which all threads of a block fill while they multiply.
 *
 * loader.next() returns this thread's Share of the next step, with a `note` for the multiplier. It
 * has Loader::COPIES chunks, and loader.chunk(share, i) goes to Loader::place(i) of the stage.
 * After the last step loader.has_next() is false, the note is 0 and no chunk is present.
 *
 * next() should have no branch, so that the compiler can spread it among the products. What needs
 * one belongs in loader.prepare(), which runs before each call of it.
 */
#pragma once

#include "cuda/toolkit/copies.cuh"

namespace voxen {

struct Source {
    const void *from;
    bool present; /* If not, the chunk is zeros. */
};

struct Step {
    uint32_t stage; /* Its address. */
    uint32_t note;
};

template <class Shape, class Loader>
class Pipeline {
public:
    /* Starts to fill all stages but one. */
    __device__ Pipeline(Loader &loader, uint32_t memory)
        : loader_(loader), memory_(memory), current_(memory + AHEAD * Shape::STAGE_BYTES)
    {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            free_ = memory + i * Shape::STAGE_BYTES;
            loader.prepare();
            refill();
        }
    }

    /* Waits until the next step is there for the whole block. No thread may read the one before it
     * any more. If it exists, refill() must follow. */
    template <class Fence>
    __device__ Step await_step(Fence fence)
    {
        loader_.prepare();
        free_ = current_;
        current_ += Shape::STAGE_BYTES;
        current_ = current_ == memory_ + Shape::STAGES * Shape::STAGE_BYTES ? memory_ : current_;
        if constexpr (THROUGH_REGISTERS) {
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                shared_at<uint4>(current_ + Loader::place(i)) = held_[i];
        } else {
            await_copies<AHEAD - 1>();
        }
        fence();
        __syncthreads();
        return {current_, notes_[0]};
    }

    __device__ Step await_step()
    {
        return await_step([] {});
    }

    /* Starts to fill the stage that has become free. */
    __device__ __forceinline__ void refill()
    {
        begin_refill(true);
        if (THROUGH_REGISTERS || filling_.note)
            copy_share(0, 1);
        end_refill();
    }

    /* Adds all steps, each in SLICES slices. One slice is read while the one before it is
     * multiplied, from one step to the next too.
     *
     * add(operands, pause) calls pause(i) for each i below PAUSES, between its products. The copies
     * start there, a few at a time, since a burst of them would hold up the reads behind it. */
    template <int SLICES, int PAUSES, class Read, class Add>
    __device__ __forceinline__ void multiply_all(Read read, Add add)
    {
        decltype(read(0, 0)) operands = {};
        while (loader_.has_next())
            multiply_step<SLICES, PAUSES, true>(operands, read, add);
        while (notes_[0])
            multiply_step<SLICES, PAUSES, false>(operands, read, add);
        add(operands, [](int) {});
    }

private:
    static constexpr bool THROUGH_REGISTERS = Shape::Copies::THROUGH_REGISTERS;
    static constexpr int AHEAD = Shape::STAGES - 1, COPIES = Loader::COPIES;
    static_assert(THROUGH_REGISTERS ? AHEAD == 1 : AHEAD >= 1);

    /* Adds the slice that `operands` holds, and leaves this step's last slice there. */
    template <int SLICES, int PAUSES, bool REFILLS, class Operands, class Read, class Add>
    __device__ __forceinline__ void multiply_step(Operands &operands, Read read, Add add)
    {
        /* With two stages, the copies must be done by the end of this very step. */
        constexpr int SHARES = (AHEAD == 1 ? (SLICES + 1) / 2 : SLICES) * PAUSES;
        const Step step = await_step();
        begin_refill(REFILLS);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            const Operands next = read(step.stage, slice);
            add(operands, [&](int i) {
                if constexpr (REFILLS)
                    copy_share(slice * PAUSES + i, SHARES);
            });
            operands = next;
        }
        end_refill();
    }

    __device__ __forceinline__ void begin_refill(bool has_step)
    {
        if (has_step)
            filling_ = loader_.next();
#pragma unroll
        for (int i = 1; i < AHEAD; i++)
            notes_[i - 1] = notes_[i];
        notes_[AHEAD - 1] = has_step ? filling_.note : 0;
    }

    __device__ __forceinline__ void copy_share(int share, int shares)
    {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            if (i * shares / COPIES != share)
                continue;
            const Source chunk = loader_.chunk(filling_, i);
            if constexpr (THROUGH_REGISTERS)
                held_[i] = load_vector_if(chunk.present, chunk.from);
            else
                copy_chunk(free_ + Loader::place(i), chunk.from, chunk.present);
        }
    }

    __device__ void end_refill()
    {
        if constexpr (!THROUGH_REGISTERS)
            commit_copies();
    }

    Loader &loader_;
    const uint32_t memory_;
    uint32_t current_, free_ = 0;
    uint32_t notes_[AHEAD] = {};
    typename Loader::Share filling_;
    uint4 held_[COPIES];
};

} // namespace voxen
