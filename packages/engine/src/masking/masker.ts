// Applies a resource's `mask` to each page as it arrives, so that no later step can store or print a clear value.
import {
  arrowFields,
  coversPath,
  fractionForUserCode,
  isDefaultMask,
  listMasks,
  LongFraction,
  PipelineError,
  suggest,
  toRowsPage,
  trimFraction,
  type ArrowPage,
  type BadRow,
  type Masks,
  type RowsPage,
  type Schema,
  type SourceField,
  type SourceType,
} from '@millrace/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { CYCLE } from '../normalize/values/json-text.js';
import { isFields, isNull, toPlainValue, Unloadable } from '../normalize/values/plain-values.js';
import { maskBatch } from './mask-batch.js';
import { findStoredKey, listFilledPaths, MaskNode, toMaskRule, type MaskRule, type MaskValue } from './mask-paths.js';

const LEFT_OUT = 'is left out, since it may show a masked value';

export interface MaskingOptions {
  /** Hashes that are left as they are: those that a transformer was given in its parent's rows. */
  readonly parentHashes?: ReadonlySet<unknown>;
  /** Whether no user code will see the masked rows. */
  readonly isDirect?: boolean;
  /** Whether the rows may lack a masked key that their source has, as those of a patch do. */
  readonly isPartial?: boolean;
  /** Whether a value that its function cannot take becomes null. That is for rows that have not been validated. */
  readonly isLenient?: boolean;
}

const nameError = (error: unknown): string => (error instanceof Error ? `a ${error.constructor.name}` : 'an error');

function toMaskInput(value: unknown, { kind }: MaskRule, stated: SourceType | undefined): unknown {
  if (value instanceof LongFraction) return fractionForUserCode(value);
  return kind === 'hashed' && stated?.type === 'decimal' && typeof value === 'string' ? trimFraction(value) : value;
}

/** Whether a key may be what a mask was meant for, as `contact.email` or `emial` is for `email`. */
const resembles = (key: string, masked: string): boolean =>
  key.toLowerCase().includes(masked.toLowerCase()) || suggest(masked, [key]).startsWith('Did');

export class Masker {
  private readonly rules: readonly MaskRule[];
  private readonly root: MaskNode;
  /** The rules whose key some row has had. */
  private readonly metRules = new Set<MaskRule>();
  /** The same for the rows that `validate` has yet to see. */
  private readonly metBeforeValidation = new Set<MaskRule>();
  private isValidated = false;
  /** Each list of fields that has been masked, since the row path caches by their identity. */
  private readonly maskedFields = new WeakMap<readonly SourceField[], SourceField[]>();
  private hasSeenRows = false;

  private constructor(
    private readonly masks: Masks,
    private readonly stored: readonly Schema[],
    retired: readonly MaskRule[],
  ) {
    this.rules = listMasks(masks).map(toMaskRule);
    this.root = MaskNode.createRoot([...this.rules, ...retired]);
  }

  /**
   * Gives `undefined` if nothing is masked. `stored` are the schemas of the tables that the masks have served so far.
   * `retired` has, by path, the error for a value whose mask was removed.
   */
  static create(
    masks: Masks = {},
    stored: readonly Schema[] = [],
    retired: ReadonlyMap<string, Error> = new Map(),
  ): Masker | undefined {
    if (listMasks(masks).length + retired.size === 0) return undefined;
    const retiredRules = [...retired].map(([path, failure]) => ({ ...toMaskRule([path, null]), failure }));
    return new Masker(masks, stored, retiredRules);
  }

  /** Gives the page as it is to load. It throws if the page states its types, and a masked key is not among them. */
  async maskPage(page: RowsPage | ArrowPage, options: MaskingOptions = {}): Promise<RowsPage | ArrowPage> {
    this.isValidated ||= options.isLenient === true;
    if (page.kind === 'rows') return this.maskRows(page, options);
    if (!options.isPartial) this.checkTypedKeys(arrowFields(page.batch.schema.fields), []);
    return maskBatch(page, this.root, this.createMaskValue(options), options.isDirect ?? false);
  }

  maskRows(page: RowsPage, options: MaskingOptions = {}): RowsPage {
    const { fields } = page;
    const stated: SourceType | undefined = fields && { type: 'struct', fields };
    const maskValue = this.createMaskValue(options);
    const rows = page.rows.map((row) => this.root.apply(row, stated, maskValue));
    this.hasSeenRows ||= rows.length > 0 && !options.isPartial;
    if (!fields) return { ...page, rows };
    if (!options.isPartial) this.checkTypedKeys(fields, page.rows);
    const maskedFields = this.maskedFields.get(fields) ?? this.root.applyToFieldTypes(fields);
    this.maskedFields.set(fields, maskedFields);
    return { ...page, rows, fields: maskedFields };
  }

  /** Masks a row that a reader refused. Nothing shows where the masked values are in text, so that is left out. */
  maskBadRow({ position, reason, row }: BadRow): BadRow {
    if (isFields(row))
      return { position, reason, row: this.root.apply(row, undefined, this.createMaskValue({ isLenient: true })) };
    return { position, reason: `It cannot be read as a row. Its text ${LEFT_OUT}.`, row: null };
  }

  /** Tells whether the quarantine may keep a masked row, which is given as JSON. */
  mayKeep(printedRow: string): boolean {
    // A masked row is a copy, so a key that pointed back at the row now leads to its clear values.
    return !printedRow.includes(CYCLE) && !this.mayBeRenamed;
  }

  /** Lists the hashes in a row or a page that this has masked. */
  listHashes(masked: unknown): unknown[] {
    const found: unknown[] = [];
    const isBatch = typeof masked === 'object' && masked !== null && Symbol.for('apache-arrow/RecordBatch') in masked;
    const rows = isBatch ? toRowsPage({ kind: 'arrow', batch: masked as ArrowPage['batch'] }).rows : masked;
    this.root.apply(rows, undefined, (value, { kind }) => kind === 'hashed' && found.push(value));
    return found;
  }

  /** Lists the values, other than null, that a row has under the masked keys. */
  listMaskedValues(row: unknown): [path: string, value: unknown][] {
    const found: [string, unknown][] = [];
    this.root.apply(row, undefined, (value, { path }) => !isNull(value) && found.push([path, value]));
    return found;
  }

  /** A validator sees the clear values. This keeps them out of what it says of a row. */
  guardValidator(validator: StandardSchemaV1): StandardSchemaV1 {
    const standard = validator['~standard'];
    const validate = async (row: unknown): Promise<StandardSchemaV1.Result<unknown>> => {
      try {
        const result = await standard.validate(row);
        return result.issues ? { issues: result.issues.map((issue) => this.guardIssue(issue)) } : result;
      } catch (error) {
        throw new PipelineError('SOURCE_FAILED', `"validate" threw ${nameError(error)}. Its message ${LEFT_OUT}.`);
      }
    };
    return { '~standard': { version: 1, vendor: standard.vendor, validate } };
  }

  /** Gives a warning for each mask that had nothing to mask in all the rows so far. */
  listWarnings(): string[] {
    const unmet = this.hasSeenRows
      ? this.rules.filter((rule) => !this.metRules.has(rule) && this.isExpected(rule))
      : [];
    return unmet.map(
      ({ path }) =>
        `"mask" names "${path}", but no row had that key. If it has another name, its values have loaded unmasked.`,
    );
  }

  /**
   * Plain objects may lack a key for any reason. But if one that has loaded is in no row, just as a new one appears, it
   * may have been renamed, and this throws. So it does for a new key that looks like a masked one that no row has had.
   * `listGrown` gives the schemas as the rows left them.
   */
  checkNotRenamed(listGrown: () => readonly Schema[], declaredPaths: readonly string[]): void {
    const wasLoaded = ({ path }: MaskRule): boolean =>
      this.stored.some((schema) => findStoredKey(schema, path).isKnown);
    const unmet = this.rules.filter((rule) => !this.metRules.has(rule) && (wasLoaded(rule) || this.isExpected(rule)));
    if (!this.hasSeenRows || unmet.length === 0) return;
    const storedPaths = new Set(this.stored.flatMap(listFilledPaths));
    const namedPaths = [...this.rules.map(({ path }) => path), ...declaredPaths];
    const newPaths = listGrown()
      .flatMap(listFilledPaths)
      .filter((path) => !storedPaths.has(path) && !namedPaths.some((named) => coversPath(named, path)));
    const findSuspects = (rule: MaskRule): string[] =>
      wasLoaded(rule) ? newPaths : newPaths.filter((path) => resembles(path, rule.path));
    const gone = unmet.find((rule) => findSuspects(rule).length > 0);
    if (!gone) return;
    const added = findSuspects(gone);
    throw new PipelineError(
      'INVALID_OPTION',
      `No row has the masked key "${gone.path}", and the rows have gained "${added.join('", "')}", so its values ` +
        'could load unmasked under another name. Mask the new name. ' +
        `Name any new key that needs no mask in "columns", as in { '${added[0]}': {} }.`,
    );
  }

  /** Whether `validate` may be what gives a masked key its name, so that the source's rows have it under another. */
  private get mayBeRenamed(): boolean {
    return this.isValidated && this.rules.some((rule) => !this.metBeforeValidation.has(rule) && this.isExpected(rule));
  }

  /** An issue's message is kept only if its path shows that it is about a value with nothing masked in it. */
  private guardIssue(issue: StandardSchemaV1.Issue): StandardSchemaV1.Issue {
    const message = `the message ${LEFT_OUT}`;
    const path: string[] = [];
    let node: MaskNode | null = this.root;
    for (const step of issue.path ?? []) {
      if (node.rule) break;
      const key = typeof step === 'object' ? step.key : step;
      path.push(String(key));
      if (typeof key !== 'number') node = node.enter(String(key));
      if (!node) return this.mayBeRenamed ? { path: issue.path, message } : issue;
    }
    return { path, message };
  }

  private createMaskValue({ parentHashes, isLenient }: MaskingOptions): MaskValue {
    return (value, rule, stated) => {
      const { path, mask, kind } = rule;
      (isLenient ? this.metBeforeValidation : this.metRules).add(rule);
      // An undefined value stays so, since a patch leaves such a key as it is.
      if (isNull(value)) return value;
      if (rule.failure) throw rule.failure;
      if (mask === null) return null;
      if (value instanceof Unloadable || (kind === 'hashed' && parentHashes?.has(value))) return value;
      try {
        return mask(toMaskInput(value, rule, stated)) ?? null;
      } catch (error) {
        if (isLenient) return null;
        throw new PipelineError(
          'SOURCE_FAILED',
          `The mask of "${path}" threw ${nameError(error)}. Its message ${LEFT_OUT}.`,
        );
      }
    };
  }

  /** A source's default mask serves many tables, so only one that has had the key is expected to have it. */
  private isExpected({ path }: MaskRule): boolean {
    return !isDefaultMask(this.masks, path) || this.listStoredColumns(path).length > 0;
  }

  private listStoredColumns(path: string): string[] {
    return this.stored.flatMap((schema) => findStoredKey(schema, path).columns);
  }

  /** A step such as `.map()` keeps its source's `fields`, but may add keys to the `rows` or take some away. */
  private checkTypedKeys(fields: readonly SourceField[], rows: readonly unknown[]): void {
    const rowKeys = new Set<string>();
    const isFound = (rule: MaskRule): boolean => {
      const typed = fields.filter(({ key }) => rows.length === 0 || rowKeys.has(key));
      const isStated = this.root.listRulesIn({ type: 'struct', fields: typed }).includes(rule);
      const added = [...rowKeys].filter((key) => !fields.some((field) => field.key === key));
      return isStated || added.some((key) => this.root.enter(key)?.pending.some((each) => each.rule === rule));
    };
    let missing = rows.length > 0 ? this.rules : this.rules.filter((rule) => !isFound(rule));
    // The first row nearly always has every key.
    for (const row of rows) {
      const knownKeys = rowKeys.size;
      const plain = toPlainValue(row);
      if (isFields(plain)) for (const key in plain) rowKeys.add(key);
      else rowKeys.add('value');
      if (rowKeys.size > knownKeys) missing = missing.filter((rule) => !isFound(rule) && this.isExpected(rule));
      if (missing.length === 0) return;
    }
    const rule = missing.find((each) => this.isExpected(each) && !(rows.length > 0 && this.metRules.has(each)));
    if (rule) throw this.missingKeyError(rule, rows.length > 0 ? [...rowKeys] : fields.map(({ key }) => key));
  }

  private missingKeyError({ path }: MaskRule, keys: readonly string[]): PipelineError {
    const [column] = this.listStoredColumns(path);
    const ifGone = isDefaultMask(this.masks, path) ? `run "millrace drop --column ${column}"` : 'remove its mask';
    return new PipelineError(
      'INVALID_OPTION',
      `"mask" names "${path}", but the source has no such key, so its values could load unmasked under another name. ` +
        `${suggest(path, keys)} If it was renamed, mask the new name. If it is gone, ${ifGone}.`,
    );
  }
}
