import type { Subscription } from 'rxjs';

// `concatMap`, `mergeMap` and `delay` queue their input where no gauge can see it, and from outside an operator that
// is busy looks like one that dropped its input or wants more. What tells them apart is the tree of subscriptions:
// each promise, timer or stream that an operator waits for is a leaf of it. RxJS has no public view of that tree, so
// this file, and no other, reads three of its private fields.
interface Node extends Pick<Subscription, 'add' | 'remove' | 'closed'> {
  readonly _parentage?: Node | Node[] | null;
  readonly _finalizers?: readonly unknown[] | null;
  /** Set on a subscription to a Subject. */
  readonly initialTeardown?: unknown;
}

const isNode = (value: unknown): value is Node => typeof value === 'object' && value !== null && '_finalizers' in value;

function rootsOf(node: Node): Node[] {
  const parents = [node._parentage ?? []].flat();
  return parents.length === 0 ? [node] : parents.flatMap(rootsOf);
}

/** The asynchronous work that a chain of operators has started because of its input. */
export class HiddenWork {
  readonly #inputs = new Set<Node>();
  readonly #ends = new Set<Node>();
  /** By operator, the leaves that it has without any input, such as the timer of `bufferTime` or `timeout`. */
  #standing: Map<Node, Node[]> | undefined;

  /** Both ends are watched, because `share` cuts the tree in two. */
  watchOutput(subscription: Subscription): void {
    this.#ends.add(subscription as unknown as Node);
  }

  watchInput(subscriber: Subscription): void {
    const node = subscriber as unknown as Node;
    for (const nodes of [this.#inputs, this.#ends]) nodes.add(node);
    subscriber.add(() => [this.#inputs, this.#ends].forEach((nodes) => nodes.delete(node)));
  }

  /** To be called before the operators get input. */
  begin(): void {
    this.#standing ??= this.#leaves();
  }

  /** Calls back once the work now under way has ended. Gives a way to cancel that, or `undefined` when there is no work. */
  afterCurrent(done: () => void): (() => void) | undefined {
    const busy: Node[] = [];
    let left = 0;
    for (const [operator, leaves] of this.#leaves()) {
      const extra = leaves.length - (this.#standing?.get(operator)?.length ?? 0);
      if (extra <= 0) continue;
      left += extra;
      for (const leaf of leaves) busy.push(leaf);
    }
    if (left === 0) return undefined;
    const countDown = (): void => {
      if (--left === 0) done();
    };
    for (const leaf of busy) leaf.add(countDown);
    return () => busy.forEach((leaf) => leaf.remove(countDown));
  }

  #leaves(): Map<Node, Node[]> {
    const leaves = new Map<Node, Node[]>();
    const visit = (node: Node, operator: Node): void => {
      const children = node._finalizers?.filter(isNode) ?? [];
      for (const child of children) visit(child, 'next' in node ? node : operator);
      // `groupBy` and the `window` operators feed Subjects from the input, so waiting for those would never end.
      if (children.length > 0 || node.closed || node.initialTeardown || this.#inputs.has(node)) return;
      if (!leaves.get(operator)?.push(node)) leaves.set(operator, [node]);
    };
    for (const root of new Set([...this.#ends].flatMap(rootsOf))) visit(root, root);
    return leaves;
  }
}
