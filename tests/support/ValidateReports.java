import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;
import java.lang.reflect.Field;
import javax.xml.transform.Transformer;
import javax.xml.transform.stream.StreamSource;

/** Runs one PixelMed validator over many files. */
public class ValidateReports {
    public static void main(String[] files) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        enableDocumentCache(validator);
        for (String file : files) {
            AttributeList attributes = new AttributeList();
            attributes.read(file);
            System.out.println(validator.validate(attributes));
        }
    }

    /** XSLTC caches documents by system ID. PixelMed sets none, so its context groups are parsed for every code. */
    static void enableDocumentCache(DicomSRValidator validator) throws Exception {
        Field field = DicomSRValidator.class.getDeclaredField("transformerPass1");
        field.setAccessible(true);
        Transformer transformer = (Transformer) field.get(validator);
        transformer.setURIResolver(
            (href, base) -> new StreamSource(DicomSRValidator.class.getResourceAsStream(href), href));
    }
}
