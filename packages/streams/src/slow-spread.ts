// Works around a fault of the V8 in Node 20. There `{ ...row, total }` gives each result a hidden class of its own, which
// makes the function and all that reads its results several times slower. V8 drops that way of copying, for that one
// place in the code, once it meets a row with a private field. No other code can see such a field.

const HAS_FAULT = Number.parseInt(process.versions.v8) < 12;

/** A constructor that returns an object makes that the `this` of its subclass, which then adds its fields to it. */
class Existing {
  constructor(object: object) {
    return object;
  }
}

class Marked extends Existing {
  readonly #isMarked = true;

  /** A field can be added only once, and a source may give one object many times. */
  static mark(object: object): object {
    return #isMarked in object && object.#isMarked ? object : new Marked(object);
  }
}

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null;

/** Whether a function has added keys to a copy of its row. A copy without new keys is faster the way it is. */
function addsKeys(row: unknown, result: unknown): boolean {
  return isObject(row) && isObject(result) && Object.keys(result).length > Object.keys(row).length;
}

/** Call it with a row and what a function gave for it, and with the row that the function gets next. */
export function avoidSlowSpread(row: unknown, result: unknown, nextRow: unknown): void {
  if (HAS_FAULT && addsKeys(row, result) && isObject(nextRow)) Marked.mark(nextRow);
}
