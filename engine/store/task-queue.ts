import type { Task } from './task.js';

/** Tasks in order, linked through themselves so that whole queues join in constant time. */
export class TaskQueue {
  #head: Task | undefined;
  #tail: Task | undefined;
  #notContending: number = 0;

  get isEmpty(): boolean {
    return this.#head === undefined;
  }

  get allAreContending(): boolean {
    return this.#notContending === 0;
  }

  push(task: Task): void {
    if (!task.isContending) this.#notContending++;
    if (this.#tail === undefined) this.#head = task;
    else this.#tail.next = task;
    this.#tail = task;
  }

  /** The next task that has not timed out. */
  shift(): Task | undefined {
    for (let task = this.#head; task !== undefined; task = this.#head) {
      this.#head = task.next;
      task.next = undefined;
      if (!task.isContending) this.#notContending--;
      if (this.#head === undefined) this.#tail = undefined;
      if (!task.isSettled) return task;
    }
    return undefined;
  }

  /** Moves all of `earlier` to the front of this queue. */
  prepend(earlier: TaskQueue): void {
    if (earlier.#tail === undefined) return;
    earlier.#tail.next = this.#head;
    this.#head = earlier.#head;
    this.#tail ??= earlier.#tail;
    this.#notContending += earlier.#notContending;
    earlier.#head = earlier.#tail = undefined;
    earlier.#notContending = 0;
  }

  /** Moves all of `later` to the back of this queue. */
  append(later: TaskQueue): void {
    later.prepend(this);
    this.prepend(later);
  }
}
