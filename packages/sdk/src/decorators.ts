import { checkOptions, either, PipelineError, rules, type OptionRule } from '@millrace/core';
import type {
  ClassOf,
  MethodDecorator,
  MethodName,
  MethodOf,
  ResourceCheck,
  RowOfMethod,
  SourceKeys,
  StartCheck,
  TransformerCheck,
  WithStart,
} from './decorator-types.js';
import { createMember, recordMember, recordSource, type DecoratedMethod } from './metadata.js';
import type { OptionsFor, Shareable, TransformerOptionsFor, WithValidator } from './option-types.js';
import { NAMED_RESOURCE_RULES, TRANSFORMER_RULES, type SourceOptions } from './options.js';

// Without its parentheses a decorator is called with what it decorates, and would replace that.
function refuseBareUse(decorator: string, parameters: readonly unknown[]): void {
  if (parameters.length > 1 || typeof parameters[0] === 'function') {
    throw new PipelineError('INVALID_SOURCE', `${decorator} needs parentheses: write ${decorator}({ … }).`);
  }
}

/** Makes `@resource` or `@transformer`. `parameters` are what the user wrote in its parentheses. */
function methodDecorator(
  decorator: string,
  parameters: readonly unknown[],
  allowed: Readonly<Record<string, OptionRule>>,
  required: readonly string[],
): unknown {
  refuseBareUse(decorator, parameters);
  const [options = {}] = parameters;
  return (first: unknown, second: unknown, descriptor?: PropertyDescriptor): void => {
    // A standard decorator gets a context. A legacy one gets the prototype, the name and a descriptor.
    const context = typeof second === 'object' ? (second as DecoratorContext) : undefined;
    const name = context ? context.name : second;
    const isInstanceMethod = context
      ? context.kind === 'method' && !context.static && !context.private
      : typeof first === 'object' && typeof descriptor?.value === 'function';
    if (!isInstanceMethod || typeof name !== 'string') {
      throw new PipelineError(
        'INVALID_SOURCE',
        `${decorator} goes on a method that is neither static nor #private, which "${String(name)}" is not.`,
      );
    }
    checkOptions(`${decorator} on ${name}()`, options, allowed, required);
    const member = createMember(name, { ...(options as DecoratedMethod['options']) });
    if (!context) return recordMember(first as object, member);
    // A standard decorator never sees the prototype, so the method is recorded on each instance as that is made.
    context.addInitializer(function (this: unknown) {
      recordMember(this as object, member);
    });
  };
}

/**
 * Marks a class whose `@resource` and `@transformer` methods a pipeline can run. A subclass inherits the options that
 * it does not give.
 */
export function source<Class extends abstract new (...parameters: never[]) => object, Text extends string = ''>(
  options?: Shareable<SourceOptions<InstanceOf<Class>> & SourceKeys<InstanceOf<Class>>, Text>,
): (sourceClass: Class, context?: { readonly kind: 'class' }) => void;
export function source(
  ...parameters: unknown[]
): (sourceClass: { readonly name: string; readonly prototype: object }) => void {
  refuseBareUse('@source', parameters);
  const [options = {}] = parameters;
  return (sourceClass) => {
    if (typeof sourceClass !== 'function' || !('prototype' in sourceClass))
      throw new PipelineError('INVALID_SOURCE', '@source goes on a class.');
    const { name } = sourceClass as { readonly name: string };
    checkOptions(`@source on ${name}`, options, { ...NAMED_RESOURCE_RULES, name: either(rules.text, rules.callable) });
    recordSource(sourceClass, { ...(options as SourceOptions) });
  };
}

type InstanceOf<Class> = Class extends abstract new (...parameters: never[]) => infer Instance ? Instance : never;

/** Marks a method that gives the rows of a table. It is called with a `ResourceContext` when the pipeline runs. */
export function resource<
  First,
  This,
  Method,
  Cursor = never,
  Initial = never,
  Output = never,
  Text extends string = '',
>(
  options?: Shareable<OptionsFor<RowOfMethod<MethodOf<First, Method>>, Output>, Text> &
    WithStart<Cursor, Initial> &
    WithValidator<Output>,
): MethodDecorator<
  First,
  This,
  Method,
  ResourceCheck<MethodOf<First, Method>> & StartCheck<MethodOf<First, Method>, 0, Cursor, Initial>
>;
export function resource(...parameters: unknown[]): unknown {
  return methodDecorator('@resource', parameters, NAMED_RESOURCE_RULES, []);
}

/**
 * Marks a method that is called with each row of the method named in `from`, or with each page under `batch: true`,
 * and a `ResourceContext`.
 */
export function transformer<
  First,
  This,
  Method,
  From extends MethodName<ClassOf<First, This>>,
  Batch extends boolean = false,
  Cursor = never,
  Initial = never,
  Output = never,
  Text extends string = '',
>(
  options: Shareable<TransformerOptionsFor<RowOfMethod<MethodOf<First, Method>>, Output>, Text> & {
    from: From;
    batch?: Batch;
  } & WithStart<Cursor, Initial> &
    WithValidator<Output>,
): MethodDecorator<
  First,
  This,
  Method,
  TransformerCheck<MethodOf<First, Method>, ClassOf<First, This>, From, Batch> &
    StartCheck<MethodOf<First, Method>, 1, Cursor, Initial>
>;
export function transformer(...parameters: unknown[]): unknown {
  return methodDecorator('@transformer', parameters, TRANSFORMER_RULES, ['from']);
}
