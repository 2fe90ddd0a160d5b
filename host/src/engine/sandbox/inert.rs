//! WASI with nothing behind it, so that components from ordinary toolchains load. There are no
//! files, sockets or variables; clocks show the call's time; randomness is a fixed sequence; and
//! what is printed goes to the policy's log.

use super::imports::{Context, Host, charge};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker, Resource, ResourceType, Type, Val};
use wasmtime::{Result, bail, format_err};

const WRITE_BYTES: u64 = 4096;
const MOST_RANDOM_BYTES: u64 = 1 << 16;

struct Nothing;

pub fn link(linker: &mut Linker<Host>, component: &Component) -> Result<()> {
    let engine = component.engine();
    for (name, import) in component.component_type().imports(engine) {
        let interface = match import.ty {
            ComponentItem::ComponentInstance(interface) if name.starts_with("wasi:") => interface,
            ComponentItem::Type(_) => continue,
            _ if name.starts_with("callgate:policy/")
                && ["@1.0.", "@1.1."].iter().any(|known| name.contains(known)) =>
            {
                continue;
            }
            _ => bail!("it imports `{name}`, which the sandbox does not offer"),
        };
        let mut instance = linker.instance(name)?;
        for (item_name, item) in interface.exports(engine) {
            let path = format!("{}#{item_name}", name.split('@').next().unwrap_or(name));
            match item.ty {
                ComponentItem::Resource(_) => {
                    instance.resource(item_name, ResourceType::host::<Nothing>(), |_, _| Ok(()))?
                }
                ComponentItem::ComponentFunc(_) => {
                    instance.func_new(item_name, move |mut context, function, parameters, results| {
                        let answer = answer(&mut context, &path, parameters, function.results().next())?;
                        results.iter_mut().zip(answer).for_each(|(slot, answer)| *slot = answer);
                        Ok(())
                    })?
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn answer(
    context: &mut Context,
    path: &str,
    parameters: &[Val],
    result: Option<Type>,
) -> Result<Option<Val>> {
    let mut size = 0;
    for parameter in parameters {
        match parameter {
            Val::Resource(handle) => handle.resource_drop(&mut *context)?,
            Val::List(bytes) if path.contains("output-stream") => {
                let bytes: Vec<u8> = bytes
                    .iter()
                    .filter_map(|byte| if let Val::U8(byte) = byte { Some(*byte) } else { None })
                    .collect();
                let text = String::from_utf8_lossy(&bytes);
                if !text.trim().is_empty() {
                    context.data_mut().note(&text);
                }
                size = bytes.len();
            }
            Val::List(items) => size = items.len(),
            Val::U64(length) if path.ends_with("random-bytes") => {
                size = *length.min(&MOST_RANDOM_BYTES) as usize
            }
            _ => {}
        }
    }
    charge(context, 2000 + 50 * size)?;
    let time = context.data().subject.time;
    let Some(result) = result else {
        return if path.starts_with("wasi:cli/exit") { Err(format_err!("it exited")) } else { Ok(None) };
    };
    Ok(Some(match path {
        "wasi:clocks/wall-clock#now" => Val::Record(vec![
            ("seconds".into(), Val::U64(time / 1000)),
            ("nanoseconds".into(), Val::U32((time % 1000) as u32 * 1_000_000)),
        ]),
        "wasi:io/poll#poll" => Val::List((0..size as u32).map(Val::U32).collect()),
        "wasi:io/poll#[method]pollable.ready" => Val::Bool(true),
        "wasi:io/streams#[method]output-stream.check-write" => {
            Val::Result(Ok(Some(Box::new(Val::U64(WRITE_BYTES)))))
        }
        _ if path.contains("[method]output-stream.")
            && matches!(result, Type::Result(_))
            && !path.contains("splice") =>
        {
            Val::Result(Ok(None))
        }
        _ if path.ends_with("random-bytes") => {
            Val::List((0..size).map(|_| Val::U8(context.data_mut().random.u8(..))).collect())
        }
        _ if path.ends_with("random-u64") => Val::U64(context.data_mut().random.u64(..)),
        _ => nothing(context, &result)?,
    }))
}

/// The emptiest value of a type. What can fail does.
fn nothing(context: &mut Context, of: &Type) -> Result<Val> {
    let mut inner = |of: Option<Type>| of.map(|of| nothing(context, &of).map(Box::new)).transpose();
    Ok(match of {
        Type::Bool => Val::Bool(false),
        Type::U8 => Val::U8(0),
        Type::U16 => Val::U16(0),
        Type::U32 => Val::U32(0),
        Type::U64 => Val::U64(0),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Result(result) => Val::Result(Err(inner(result.err())?)),
        Type::Enum(names) => Val::Enum(names.names().next().unwrap_or_default().to_owned()),
        Type::Variant(cases) => {
            let case = cases
                .cases()
                .find(|case| case.ty.is_none())
                .ok_or_else(|| format_err!("it used a part of WASI that is not offered"))?;
            Val::Variant(case.name.to_owned(), None)
        }
        Type::Tuple(parts) => {
            Val::Tuple(parts.types().map(|part| nothing(context, &part)).collect::<Result<_>>()?)
        }
        Type::Record(fields) => Val::Record(
            fields
                .fields()
                .map(|field| Ok((field.name.to_owned(), nothing(context, &field.ty)?)))
                .collect::<Result<_>>()?,
        ),
        Type::Own(_) => Val::Resource(Resource::<Nothing>::new_own(0).try_into_resource_any(context)?),
        _ => bail!("it used a part of WASI that is not offered"),
    })
}
