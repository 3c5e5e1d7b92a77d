import type { Subscription } from 'rxjs';

// `concatMap`, `mergeMap` and `delay` queue their input where nothing can count it, and from outside an operator that
// is busy looks like one that dropped its input or wants more. What tells them apart is the tree of subscriptions:
// each promise, timer or stream that an operator waits for is a leaf of it. RxJS has no public view of that tree, so
// this file, and no other, reads three of its private fields. `hidden-work.test.ts` fails if they move.
interface SubscriptionNode extends Pick<Subscription, 'add' | 'remove' | 'closed'> {
  /** The subscriptions that this one was added to. */
  readonly _parentage?: SubscriptionNode | SubscriptionNode[] | null;
  /** The subscriptions and functions that were added to this one. */
  readonly _finalizers?: readonly unknown[] | null;
  /** Set on a subscription to a Subject. */
  readonly initialTeardown?: unknown;
}

const isSubscriptionNode = (value: unknown): value is SubscriptionNode =>
  typeof value === 'object' && value !== null && '_finalizers' in value;

function findRoots(node: SubscriptionNode): SubscriptionNode[] {
  const parents = [node._parentage ?? []].flat();
  return parents.length === 0 ? [node] : parents.flatMap(findRoots);
}

/** The asynchronous work that a chain of operators has started because of its input. */
export class HiddenWork {
  readonly #inputs = new Set<SubscriptionNode>();
  readonly #ends = new Set<SubscriptionNode>();
  /** By operator, the leaves that it has without any input, such as the timer of `bufferTime` or `timeout`. */
  #idleLeaves: Map<SubscriptionNode, SubscriptionNode[]> | undefined;

  /** Both ends are watched, because `share` cuts the tree in two. */
  watchOutput(subscription: Subscription): void {
    this.#ends.add(subscription as unknown as SubscriptionNode);
  }

  watchInput(subscriber: Subscription): void {
    const node = subscriber as unknown as SubscriptionNode;
    for (const nodes of [this.#inputs, this.#ends]) nodes.add(node);
    subscriber.add(() => [this.#inputs, this.#ends].forEach((nodes) => nodes.delete(node)));
  }

  /** Notes the operators' idle state. Call it before they get input. */
  begin(): void {
    this.#idleLeaves ??= this.#findLeaves();
  }

  /** Calls `done` once the work now under way has ended. It gives a way to cancel, or `undefined` if all is idle. */
  afterCurrent(done: () => void): (() => void) | undefined {
    const busy: SubscriptionNode[] = [];
    let remaining = 0;
    for (const [operator, leaves] of this.#findLeaves()) {
      const extra = leaves.length - (this.#idleLeaves?.get(operator)?.length ?? 0);
      if (extra <= 0) continue;
      remaining += extra;
      for (const leaf of leaves) busy.push(leaf);
    }
    if (remaining === 0) return undefined;
    const countDown = (): void => {
      remaining--;
      if (remaining === 0) done();
    };
    for (const leaf of busy) leaf.add(countDown);
    return () => busy.forEach((leaf) => leaf.remove(countDown));
  }

  #findLeaves(): Map<SubscriptionNode, SubscriptionNode[]> {
    const leaves = new Map<SubscriptionNode, SubscriptionNode[]>();
    const visit = (node: SubscriptionNode, operator: SubscriptionNode): void => {
      const children = node._finalizers?.filter(isSubscriptionNode) ?? [];
      // A subscriber stands for an operator. A plain subscription belongs to the operator above it.
      const owner = 'next' in node ? node : operator;
      for (const child of children) visit(child, owner);
      if (children.length > 0 || node.closed || this.#inputs.has(node)) return;
      // `groupBy` and the `window` operators feed Subjects from the input, so waiting for those would never end.
      if (node.initialTeardown) return;
      const own = leaves.get(operator) ?? [];
      own.push(node);
      leaves.set(operator, own);
    };
    for (const root of new Set([...this.#ends].flatMap(findRoots))) visit(root, root);
    return leaves;
  }
}
