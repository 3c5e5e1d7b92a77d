import type { Position } from '../../incremental/position.js';
import { keyText } from '../../incremental/row-hash.js';
import { KEY_KINDS, type KeyKind, type TablePlan, type TableSet } from '../../lineage/table-plan.js';
import { listDeclarations, type ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { valueAt } from '../../normalize/values/plain-values.js';

/** What a resource's options mean for the screening of its pages. It is worked out once for a run. */
export class ScreeningRules {
  /** Its `hardDelete` columns. */
  readonly markers: readonly ColumnDeclaration[];
  /** The path of its `dedupSort` column. */
  readonly sortPath: string;
  /** The positions whose tables turn away a row of which they have had a later revision. */
  readonly revisedPositions: readonly Position[];
  /** The kinds of key by which its transformers' rows are linked to its own. */
  readonly followedKeys: readonly KeyKind[];
  /** The tables that lose their rows when one of its rows loads again. */
  readonly replacedTargets: TableSet;
  /** Writing a row checks its keys. These must be checked apart, since the resource has no table to write to. */
  readonly keysToCheck: readonly ColumnDeclaration[];

  constructor(
    private readonly plan: TablePlan,
    positions: readonly Position[],
  ) {
    const { spec, followers } = plan;
    const declarations = listDeclarations(spec.options);
    this.markers = declarations.filter(({ hardDelete }) => hardDelete);
    this.sortPath = declarations.find(({ dedupSort }) => dedupSort)?.path ?? '';
    this.revisedPositions = positions.filter(({ revisions }) => revisions);
    this.followedKeys = followers.length > 0 ? KEY_KINDS.filter((kind) => plan.key(kind).length > 0) : [];
    const replacedFollowers = followers.filter(({ links }) =>
      links.some(({ ancestor, replaces }) => ancestor === plan && replaces),
    );
    this.replacedTargets = replacedFollowers.reduce((tables, { subtree }) => tables | subtree, 0n);
    this.keysToCheck = this.replacedTargets && plan.isHidden ? declarations.filter(({ isKey }) => isKey) : [];
  }

  /** The text that tells a row, or its group, from the resource's others. A routed row's table is part of it. */
  readKey(kind: KeyKind, row: unknown): string {
    const { table } = this.plan.spec.options;
    const values = this.plan.key(kind).map((path) => valueAt(row, path));
    try {
      return keyText(typeof table === 'function' ? [table(row), ...values] : values);
    } catch {
      // The "table" function has thrown, which makes this a bad row when it is written.
      return keyText(values);
    }
  }
}
