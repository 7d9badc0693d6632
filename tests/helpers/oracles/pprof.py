"""pprof through the protobuf library: a decoder and an encoder that share no code with ours."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Fields are numbered from 1, in this order. A star marks a repeated one; the default type is int64.
SCHEMA = {
    "Profile": "sample_type:ValueType* sample:Sample* mapping:Mapping* location:Location* "
    "function:Function* string_table:bytes* drop_frames keep_frames time_nanos duration_nanos "
    "period_type:ValueType period comment* default_sample_type",
    "ValueType": "type unit",
    "Sample": "location_id:uint64* value* label:Label*",
    "Label": "key str num num_unit",
    "Mapping": "id:uint64",
    "Location": "id:uint64 mapping_id:uint64 address:uint64 line:Line*",
    "Line": "function_id:uint64 line column",
    "Function": "id:uint64 name system_name filename start_line",
}


def message_class(syntax, schema=SCHEMA):
    """The class of the schema's first message."""
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax=syntax)
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for number, spec in enumerate(fields.split(), 1):
            field_name, _, kind = spec.rstrip("*").partition(":")
            label = Field.LABEL_REPEATED if spec.endswith("*") else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = Field.Type.Value(f"TYPE_{(kind or 'int64').upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(schema))))


Pprof = message_class("proto3")
UnpackedPprof = message_class("proto2")  # writes repeated numbers one to a field


def small_pprof(kind=Pprof):
    """One sample of 7 ns, in shop.cart.Cart.total called from main."""
    strings = ",cpu-time,nanoseconds,main,Cart.total,shop.cart.Cart.total,cart.py,tenant,acme"
    return kind(
        string_table=strings.encode().split(b","),
        sample_type=[{"type": 1, "unit": 2}],
        function=[
            {"id": 1, "name": 3, "system_name": 3},
            {"id": 900, "name": 4, "system_name": 5, "filename": 6, "start_line": 10},
        ],
        location=[
            {"id": 1, "line": [{"function_id": 1}]},
            {"id": 700, "line": [{"function_id": 900, "line": 12, "column": 4}]},
        ],
        sample=[{"location_id": [700, 1], "value": [7], "label": [{"key": 7, "str": 8}]}],
    )
